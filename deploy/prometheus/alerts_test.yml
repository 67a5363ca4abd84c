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
