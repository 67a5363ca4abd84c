apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: convserve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: convserve}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: convserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: convserve
