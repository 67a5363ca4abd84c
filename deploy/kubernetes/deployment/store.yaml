# The file system must have hard links, as NFS and CephFS do.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: convserve-layers
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi
