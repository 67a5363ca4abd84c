# One server on each node, for that node's pods, serving the files in the node's own folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daemonset.yaml, service.yaml]
components: [../pod, ../access]
images:
  - name: convserve
    newTag: 0.1.0
