# Headless, so that a client resolves every replica and balances call by call.
apiVersion: v1
kind: Service
metadata:
  name: convserve
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
