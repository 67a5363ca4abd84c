apiVersion: apps/v1
kind: Deployment
metadata:
  name: convserve
spec:
  # Clients must find a new replica in DNS, which is cached for 30 s, before the next one stops.
  minReadySeconds: 35
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: convserve
      containers:
        - name: convserve
          env:
            # A gRPC client looks for new replicas only when one of its connections ends.
            - name: CONVSERVE_MAX_CONNECTION_AGE
              value: "300"
          volumeMounts:
            - {name: layers, mountPath: /var/lib/convserve}
      volumes:
        - name: layers
          persistentVolumeClaim:
            claimName: convserve-layers
