# Who may reach the servers. List it after ../pod, whose label the Job's pod must not have.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [credentials.yaml, network-policy.yaml]
configMapGenerator:
  - name: convserve-make-secret
    files: [make_secret.py]
    options: {disableNameSuffixHash: true}
