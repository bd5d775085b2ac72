groups:
  - name: geminga-availability
    rules:
      - alert: GemingaUnavailable
        expr: absent(geminga_ready{job="geminga"} == 1)
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: No node can serve. Bring back a majority of the nodes.

      - alert: GemingaNodeDown
        expr: up{job="geminga"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: GemingaNodeNotReady
        expr: geminga_ready == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs but cannot serve. Its /ready says why."

      - alert: GemingaFrequentElections
        # Terms in which no leader was elected count too.
        expr: max(changes(geminga_raft_term[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: Raft keeps holding elections. Look for a slow disk or network.

      - alert: GemingaSlowPublishes
        expr: >
          histogram_quantile(0.99,
            sum by (instance, le) (rate(geminga_publish_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of sends to {{ $labels.instance }} take more than a second."

  - name: geminga-storage
    rules:
      - alert: GemingaUnderReplicated
        # Over all nodes, so that the wait goes on when another node takes over the count.
        expr: max(geminga_under_replicated_ledgers) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} ledgers lack a copy. See `geminga cluster status`."

      - alert: GemingaDamagedData
        expr: increase(geminga_bookie_read_errors_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} found a damaged copy. Check its disk."

      - alert: GemingaDiskLow
        expr: geminga_disk_free_bytes / geminga_disk_total_bytes < 0.15
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk free."

      - alert: GemingaDiskFull
        expr: geminga_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} stores no new messages. Free or add disk space."

      - alert: GemingaMetadataNearlyFull
        expr: geminga_metadata_fullness > 0.85
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon refuse new topics. Delete some, or add memory."

      - alert: GemingaBadRecords
        # Summed first, since a task's series begins only with its first bad record.
        expr: delta((sum by (instance) (geminga_bad_records_total))[1h:1m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} skips a record that it cannot use. Its log names the key."

      - alert: GemingaAuditRecordsLost
        expr: increase(geminga_audit_records_lost_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} could not keep some audit records. Its log says why they were not stored."

      - alert: GemingaOutcomeLost
        expr: increase(geminga_lost_outcomes_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} found no outcome of a transaction, and took it for aborted. Its log names it."

  - name: geminga-replication
    rules:
      - alert: GemingaPeerDown
        expr: min by (cluster, remote_cluster) (geminga_replication_peer_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cluster }} cannot reach {{ $labels.remote_cluster }}. See `geminga clusters list`."

      - alert: GemingaReplicationLagging
        expr: max by (cluster, remote_cluster) (pulsar_replication_delay_in_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Messages of {{ $labels.cluster }} are waiting for {{ $labels.remote_cluster }}. See `geminga clusters list`."

      - alert: GemingaCopiesDropped
        expr: increase(geminga_replication_dropped_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has removed messages that a peer never got. Its log names the topic."

  - name: geminga-object-store
    rules:
      - alert: GemingaBackupOverdue
        expr: geminga_backup_age_seconds > 2 * (geminga_backup_interval_seconds > 0)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The newest sound backup of {{ $labels.cluster }} is older than two intervals. See `geminga backup list`."

      - alert: GemingaOffloadFailing
        expr: increase(geminga_offload_failures_total[10m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot offload some ledgers, so they stay on its disk. Its log says why."

  - name: geminga-lag
    rules:
      - alert: GemingaSubscriptionStuck
        expr: max by (topic, subscription) (geminga_subscription_stuck_message_seconds) > 15 * 60
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscription }} of {{ $labels.topic }} has a stuck message. See `geminga subscriptions explain`."

      - alert: GemingaUnattendedBacklog
        expr: max by (namespace) (geminga_closed_backlog_age_seconds) > 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "A closed topic of {{ $labels.namespace }} has a backlog over a day old. See `geminga subscriptions lagging`."
