# Makes the Secret convserve-credentials, unless there is one. The servers wait for it.
apiVersion: batch/v1
kind: Job
metadata:
  name: convserve-make-secret
spec:
  # A Job cannot be changed, so it must be gone before the next apply.
  ttlSecondsAfterFinished: 10
  template:
    spec:
      restartPolicy: OnFailure
      serviceAccountName: convserve-make-secret
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: make-secret
          image: convserve
          command: [python, /script/make_secret.py, /var/run/secrets/kubernetes.io/serviceaccount]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: script, mountPath: /script}
      volumes:
        - name: script
          configMap: {name: convserve-make-secret}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: convserve-make-secret
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: convserve-make-secret
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: convserve-make-secret
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: convserve-make-secret}
subjects:
  - {kind: ServiceAccount, name: convserve-make-secret}
