# promtool test rules alerts_test.yml. In each case box "a" should alert and box "b" should not.
rule_files: [alerts.yml]

tests:
  - name: a missed scrape is no outage
    interval: 1m
    input_series:
      - {series: 'up{job="convserve", instance="a"}', values: 1 0 0 0}
      - {series: 'up{job="convserve", instance="b"}', values: 1 1 1 0}
    alert_rule_test:
      - eval_time: 3m
        alertname: ConvserveDown
        exp_alerts:
          - exp_labels: {severity: critical, job: convserve, instance: a}
            exp_annotations: {summary: a does not answer.}

  - name: callers' mistakes are not the server's failures
    interval: 1m
    input_series:
      - {series: 'convserve_requests_total{instance="a", status="OK"}', values: 0+90x15}
      - {series: 'convserve_requests_total{instance="a", status="INTERNAL"}', values: 0+10x15}
      - {series: 'convserve_requests_total{instance="b", status="INVALID_ARGUMENT"}', values: 0+90x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: ConvserveFailingCalls
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a fails 10% of its calls.}

  - name: a device that comes back is left alone
    interval: 1m
    input_series:
      - {series: 'convserve_device_up{instance="a", device="opencl:0"}', values: 1 0 0 0 0}
      - {series: 'convserve_device_up{instance="b", device="opencl:0"}', values: 1 0 1 1 0}
    alert_rule_test:
      - eval_time: 4m
        alertname: ConvserveDeviceDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "opencl:0"}
            exp_annotations: {summary: "opencl:0 on a is out of rotation."}

  - name: one fault is not flapping
    interval: 1m
    input_series:
      - {series: 'convserve_device_faults_total{instance="a", device="opencl:0"}', values: 0 1 1 2 3 4}
      - {series: 'convserve_device_faults_total{instance="b", device="opencl:0"}', values: 0 1 1 1 1 1}
    alert_rule_test:
      - eval_time: 5m
        alertname: ConvserveDeviceFlapping
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "opencl:0"}
            exp_annotations: {summary: "opencl:0 on a keeps faulting."}

  - name: refused tokens are not overload
    interval: 1m
    input_series:
      - {series: 'convserve_requests_total{instance="a"}', values: 0+100x20}
      - {series: 'convserve_requests_total{instance="b"}', values: 0+100x20}
      - {series: 'convserve_rejections_total{instance="a", reason="queue_calls"}', values: 0+20x20}
      - {series: 'convserve_rejections_total{instance="b", reason="unauthenticated"}', values: 0+20x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: ConvserveOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a sheds 20% of its calls.}

  - name: a long computation is not a slow queue
    interval: 1m
    input_series:
      - {series: 'convserve_phase_duration_seconds_bucket{instance="a", phase="queue", le="0.5"}', values: 0+90x20}
      - {series: 'convserve_phase_duration_seconds_bucket{instance="a", phase="queue", le="1.0"}', values: 0+100x20}
      - {series: 'convserve_phase_duration_seconds_bucket{instance="a", phase="queue", le="+Inf"}', values: 0+100x20}
      - {series: 'convserve_phase_duration_seconds_bucket{instance="b", phase="compute", le="1.0"}', values: 0+0x20}
      - {series: 'convserve_phase_duration_seconds_bucket{instance="b", phase="compute", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: ConvserveSlowQueue
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Over 1% of calls to a wait more than half a second.}

  - name: a few evictions are normal
    interval: 1m
    input_series:
      - {series: 'convserve_evictions_total{instance="a"}', values: 0+600x25}
      - {series: 'convserve_evictions_total{instance="b"}', values: 0+6x25}
    alert_rule_test:
      - eval_time: 25m
        alertname: ConvserveMemoryThrashing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a keeps evicting what it needs: raise its memory budget."}

  - name: a file that was still being copied is not damaged
    interval: 1m
    input_series:
      - {series: 'convserve_store_damaged_files{instance="a"}', values: 2+0x6}
      - {series: 'convserve_store_damaged_files{instance="b"}', values: 0 0 0 0 0 1 1}
    alert_rule_test:
      - eval_time: 6m
        alertname: ConvserveDamagedStore
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a cannot read 2 of its files. Its log names them.}

  - name: one restart is no crash loop
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="convserve", instance="a"}', values: 0 0 110 _ 230 _ 350}
      - {series: 'process_start_time_seconds{job="convserve", instance="b"}', values: 0 0 110x5}
    alert_rule_test:
      - eval_time: 6m
        alertname: ConvserveCrashLoop
        exp_alerts:
          - exp_labels: {severity: critical, job: convserve, instance: a}
            exp_annotations: {summary: a has restarted 3 times in 15 minutes.}

  - name: a short peak in memory passes
    interval: 1m
    input_series:
      - {series: 'process_resident_memory_bytes{instance="a"}', values: 95x6}
      - {series: 'process_resident_memory_bytes{instance="b"}', values: 50x4 95 95}
      - {series: 'convserve_memory_limit_bytes{instance="a"}', values: 100x6}
      - {series: 'convserve_memory_limit_bytes{instance="b"}', values: 100x6}
    alert_rule_test:
      - eval_time: 6m
        alertname: ConvserveNearMemoryLimit
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a uses 95% of its memory limit.}

  - name: a gigabyte of disk is enough
    interval: 1m
    input_series:
      - {series: 'convserve_disk_free_bytes{instance="a", folder="data"}', values: 104857600x11}
      - {series: 'convserve_disk_free_bytes{instance="b", folder="data"}', values: 1000000000x11}
    alert_rule_test:
      - eval_time: 11m
        alertname: ConvserveDiskNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, folder: data}
            exp_annotations: {summary: a has 100MiB free for its data folder.}

  - name: a certificate with a month left is fine
    interval: 1m
    input_series:
      - {series: 'convserve_certificate_expiry_timestamp_seconds{instance="a", file="server"}', values: 432060x2}
      - {series: 'convserve_certificate_expiry_timestamp_seconds{instance="b", file="server"}', values: 2592060x2}
    alert_rule_test:
      - eval_time: 1m
        alertname: ConvserveCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, file: server}
            exp_annotations: {summary: The server certificate of a has 5 days left.}
