groups:
  - name: convserve
    rules:
      - alert: ConvserveDown
        expr: up{job="convserve"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: ConvserveFailingCalls
        # The server's own failures. A caller's mistakes and overload have other statuses.
        expr: |
          sum by (instance) (rate(convserve_requests_total{status=~"INTERNAL|UNKNOWN|UNAVAILABLE|DATA_LOSS"}[5m]))
            / sum by (instance) (rate(convserve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls."

      - alert: ConvserveDeviceDown
        expr: convserve_device_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is out of rotation."

      - alert: ConvserveDeviceFlapping
        expr: increase(convserve_device_faults_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} keeps faulting."

      - alert: ConvserveOverloaded
        expr: |
          sum by (instance) (rate(convserve_rejections_total{reason=~"queue_calls|queue_bytes|memory|deadline"}[5m]))
            / sum by (instance) (rate(convserve_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sheds {{ $value | humanizePercentage }} of its calls."

      - alert: ConvserveSlowQueue
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (rate(convserve_phase_duration_seconds_bucket{phase="queue"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of calls to {{ $labels.instance }} wait more than half a second."

      - alert: ConvserveMemoryThrashing
        # A full budget is normal, since caches fill it. Rebuilding them all the time is not.
        expr: rate(convserve_evictions_total[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps evicting what it needs: raise its memory budget."

      - alert: ConvserveDamagedStore
        expr: convserve_store_damaged_files > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read {{ $value }} of its files. Its log names them."

      - alert: ConvserveCrashLoop
        expr: changes(process_start_time_seconds{job="convserve"}[15m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes."

      - alert: ConvserveNearMemoryLimit
        expr: process_resident_memory_bytes / convserve_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit."

      - alert: ConvserveDiskNearlyFull
        expr: convserve_disk_free_bytes < 256 * 2^20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B free for its {{ $labels.folder }} folder."

      - alert: ConvserveCertificateExpiring
        expr: (convserve_certificate_expiry_timestamp_seconds - time()) / 86400 < 14
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.file }} certificate of {{ $labels.instance }} has {{ $value | humanize }} days left."
