# Only labelled pods reach a server. The kubelet's probes come from the node, which always may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: convserve
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: convserve}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 50051}]
      from:
        - podSelector:
            matchLabels: {convserve-client: "true"}
        - namespaceSelector:
            matchLabels: {convserve-client: "true"}
    - ports: [{port: 9464}]
      from:
        - podSelector:
            matchLabels: {convserve-metrics: "true"}
        - namespaceSelector:
            matchLabels: {convserve-metrics: "true"}
