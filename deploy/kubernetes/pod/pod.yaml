apiVersion: apps/v1
kind: Deployment # the patch's target decides
metadata:
  name: convserve
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # A Service named convserve would put CONVSERVE_* variables among the server's settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: convserve
          image: convserve
          env:
            - name: CONVSERVE_TOKEN_FILE
              value: /etc/convserve/tokens
            - name: CONVSERVE_TLS_CERT
              value: /etc/convserve/server.pem
            - name: CONVSERVE_TLS_KEY
              value: /etc/convserve/server.key
          ports:
            - name: grpc
              containerPort: 50051
            - name: metrics
              containerPort: 9464
          # Over HTTP, since a gRPC probe cannot speak TLS.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          # The server sizes its threads and its memory budget from the limits.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /var/cache/convserve}
            - {name: tmp, mountPath: /tmp}
            - {name: credentials, mountPath: /etc/convserve, readOnly: true}
      volumes:
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: credentials
          secret:
            secretName: convserve-credentials
            defaultMode: 288 # 0440
