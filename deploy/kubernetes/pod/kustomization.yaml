# What the Deployment and the DaemonSet have in common.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
labels:
  - pairs:
      app.kubernetes.io/name: convserve
    includeSelectors: true
patches:
  - path: pod.yaml
    target:
      kind: Deployment|DaemonSet
