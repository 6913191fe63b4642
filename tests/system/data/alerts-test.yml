# For `promtool test rules`. The job spate is well, and spate-ill has every trouble from the start.
rule_files: [../../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="spate"}', values: 1x20}
      - {series: 'up{job="spate-ill"}', values: 0x20}
      - {series: 'spate_ready{job="spate"}', values: 1x20}
      - {series: 'spate_ready{job="spate-ill"}', values: 0x20}
      - {series: 'spate_cluster_healthy{job="spate"}', values: 1x20}
      - {series: 'spate_cluster_healthy{job="spate-ill"}', values: 0x20}
      - {series: 'spate_cluster_troubled_chains{job="spate", state="unwritable"}', values: 0x20}
      - {series: 'spate_cluster_troubled_chains{job="spate-ill", state="unwritable"}', values: 1x20}
      - {series: 'spate_cluster_troubled_chains{job="spate", state="stuck"}', values: 0x20}
      - {series: 'spate_cluster_troubled_chains{job="spate-ill", state="stuck"}', values: 1x20}
      - {series: 'spate_cluster_damaged_chunks{job="spate"}', values: 0x20}
      - {series: 'spate_cluster_damaged_chunks{job="spate-ill"}', values: 1x20}
      - {series: 'spate_cluster_node_failed_disks{job="spate"}', values: 0x20}
      - {series: 'spate_cluster_node_failed_disks{job="spate-ill"}', values: 1x20}
      - {series: 'spate_cluster_used_bytes{job="spate"}', values: 80x20}
      - {series: 'spate_cluster_used_bytes{job="spate-ill"}', values: 90x20}
      - {series: 'spate_cluster_capacity_bytes{job="spate"}', values: 100x20}
      - {series: 'spate_cluster_capacity_bytes{job="spate-ill"}', values: 100x20}
      - {series: 'spate_request_duration_seconds_bucket{job="spate", work="read", le="1"}', values: 0+100x20}
      - {series: 'spate_request_duration_seconds_bucket{job="spate-ill", work="read", le="1"}', values: 0+90x20}
      - {series: 'spate_request_duration_seconds_bucket{job="spate", work="read", le="2"}', values: 0+100x20}
      - {series: 'spate_request_duration_seconds_bucket{job="spate-ill", work="read", le="2"}', values: 0+100x20}
      - {series: 'spate_request_duration_seconds_bucket{job="spate", work="read", le="+Inf"}', values: 0+100x20}
      - {series: 'spate_request_duration_seconds_bucket{job="spate-ill", work="read", le="+Inf"}', values: 0+100x20}
      - {series: 'spate_refused_connections_total{job="spate"}', values: 0+1x20}
      - {series: 'spate_refused_connections_total{job="spate-ill"}', values: 0+100x20}
      - {series: 'up{job="spate-headless"}', values: 1x20}
      - {series: 'spate_cluster_healthy{job="spate-lost"}', values: 1x20}
      - {series: 'spate_cluster_troubled_chains{job="spate-lost", state="lost"}', values: 1x20}
    promql_expr_test:
      - expr: count by (job, alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{job="spate-headless", alertname="SpateNoManager"}', value: 1}
          - {labels: '{job="spate-lost", alertname="SpateDataLost"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateProcessDown"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateProcessNotReady"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateWritesBlocked"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateDataLost"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateDegraded"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateRecoveryStuck"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateDiskFailed"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateNearlyFull"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateSlowRequests"}', value: 1}
          - {labels: '{job="spate-ill", alertname="SpateRefusedConnections"}', value: 1}
