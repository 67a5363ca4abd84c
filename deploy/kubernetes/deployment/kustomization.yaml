# Interchangeable replicas that share one store.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml, store.yaml]
components: [../pod, ../access]
images:
  - name: convserve
    newTag: 0.1.0
