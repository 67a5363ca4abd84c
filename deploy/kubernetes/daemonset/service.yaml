# Calls never leave the caller's node.
apiVersion: v1
kind: Service
metadata:
  name: convserve
spec:
  internalTrafficPolicy: Local
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
