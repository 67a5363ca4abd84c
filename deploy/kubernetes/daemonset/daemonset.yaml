apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: convserve
spec:
  # The node's callers have no other server, so the new one starts before the old one stops.
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      containers:
        - name: convserve
          volumeMounts:
            - {name: layers, mountPath: /var/lib/convserve, readOnly: true}
      volumes:
        - name: layers
          hostPath: {path: /var/lib/convserve, type: DirectoryOrCreate}
