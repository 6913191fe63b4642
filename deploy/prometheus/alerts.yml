# Example alerts, for a Prometheus that scrapes each cluster as a job whose name begins with "spate".
# Every meta server reports on the whole cluster, so those figures are folded by job.
groups:
  - name: spate
    rules:
      - alert: SpateProcessDown
        expr: up{job=~"spate.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: SpateProcessNotReady
        expr: spate_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot serve. Its /readyz says why."

      - alert: SpateNoManager
        expr: count by (job) (up{job=~"spate.*"}) unless count by (job) (spate_cluster_healthy)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No meta server has a manager, so all I/O waits, and fails after two minutes.

      - alert: SpateWritesBlocked
        expr: max by (job) (spate_cluster_troubled_chains{state="unwritable"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some chains have too few replicas to take writes. Bring their nodes back.

      - alert: SpateDataLost
        expr: >-
          max by (job) (spate_cluster_damaged_chunks) > 0
          or max by (job) (spate_cluster_troubled_chains{state="lost"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Some data has no good replica. spate fsck names the files.

      - alert: SpateDegraded
        expr: max by (job) (spate_cluster_healthy) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cluster has not been fully replicated for 15 minutes. See spate status.

      - alert: SpateRecoveryStuck
        expr: max by (job) (spate_cluster_troubled_chains{state="stuck"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some replicas have nowhere to go. Add a node or a disk.

      - alert: SpateDiskFailed
        expr: max by (job, address) (spate_cluster_node_failed_disks) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A disk of {{ $labels.address }} is out of service."

      - alert: SpateNearlyFull
        expr: max by (job) (spate_cluster_used_bytes / spate_cluster_capacity_bytes) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Files use {{ $value | humanizePercentage }} of the cluster."

      - alert: SpateSlowRequests
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, work, le)
          (rate(spate_request_duration_seconds_bucket{work!="other"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One {{ $labels.work }} request in 100 takes {{ $labels.instance }} over a second."

      - alert: SpateRefusedConnections
        expr: rate(spate_refused_connections_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing a key or a token. Its log names the callers."
