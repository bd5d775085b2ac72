# For `promtool test rules`. Each alert must fire when it should, and stay quiet just short of that.
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: nodes stop being ready, and then stop answering
    interval: 1m
    input_series:
      - series: geminga_ready{job="geminga",instance="a"}
        values: 1 0 0 0 0 0 stale
      - series: geminga_ready{job="geminga",instance="b"}
        values: 1 1 1 1 0 0 stale
      - series: up{job="geminga",instance="a"}
        values: 1 1 1 1 1 1 0 0 0
      - series: up{job="another",instance="c"}
        values: 0x8
    alert_rule_test:
      - { eval_time: 90s, alertname: GemingaNodeNotReady }
      - eval_time: 3m
        alertname: GemingaNodeNotReady
        exp_alerts:
          - exp_labels: { severity: warning, job: geminga, instance: a }
            exp_annotations: { summary: a runs but cannot serve. Its /ready says why. }
      - { eval_time: 4m, alertname: GemingaUnavailable }
      - eval_time: 5m
        alertname: GemingaUnavailable
        exp_alerts: &unavailable
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No node can serve. Bring back a majority of the nodes. }
      - { eval_time: 8m, alertname: GemingaUnavailable, exp_alerts: *unavailable }
      - { eval_time: 6m30s, alertname: GemingaNodeDown }
      - eval_time: 7m
        alertname: GemingaNodeDown
        exp_alerts:
          - exp_labels: { severity: warning, job: geminga, instance: a }
            exp_annotations: { summary: a does not answer. }

  - name: a few elections are normal
    interval: 1m
    input_series:
      - series: geminga_raft_term{instance="a"}
        values: 1+1x6
      - series: geminga_raft_term{instance="b"}
        values: 1+1x6
    alert_rule_test:
      - { eval_time: 5m, alertname: GemingaFrequentElections }
      - eval_time: 6m
        alertname: GemingaFrequentElections
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Raft keeps holding elections. Look for a slow disk or network.

  - name: 2% of one node's sends are slow, 0.5% of another's, and a third is idle
    interval: 1m
    input_series:
      - { series: 'geminga_publish_seconds_bucket{instance="a",le="1"}', values: 0+980x15 }
      - { series: 'geminga_publish_seconds_bucket{instance="a",le="5"}', values: 0+1000x15 }
      - { series: 'geminga_publish_seconds_bucket{instance="a",le="+Inf"}', values: 0+1000x15 }
      - { series: 'geminga_publish_seconds_bucket{instance="b",le="1"}', values: 0+995x15 }
      - { series: 'geminga_publish_seconds_bucket{instance="b",le="5"}', values: 0+1000x15 }
      - { series: 'geminga_publish_seconds_bucket{instance="b",le="+Inf"}', values: 0+1000x15 }
      - { series: 'geminga_publish_seconds_bucket{instance="c",le="1"}', values: 0x15 }
      - { series: 'geminga_publish_seconds_bucket{instance="c",le="+Inf"}', values: 0x15 }
    alert_rule_test:
      - { eval_time: 10m, alertname: GemingaSlowPublishes }
      - eval_time: 12m
        alertname: GemingaSlowPublishes
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Over 1% of sends to a take more than a second. }

  - name: a change of leader does not restart the wait for repair
    interval: 1m
    input_series:
      - series: geminga_under_replicated_ledgers{instance="a"}
        values: 7x7 0x12
      - series: geminga_under_replicated_ledgers{instance="b"}
        values: 0x7 4x9 0x2
    alert_rule_test:
      - { eval_time: 14m, alertname: GemingaUnderReplicated }
      - eval_time: 15m
        alertname: GemingaUnderReplicated
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: 4 ledgers lack a copy. See `geminga cluster status`. }
      - { eval_time: 19m, alertname: GemingaUnderReplicated }

  - name: one damaged copy is reported for an hour
    interval: 1m
    input_series:
      - series: geminga_bookie_read_errors_total{instance="a"}
        values: 0 0 1x70
    alert_rule_test:
      - { eval_time: 1m, alertname: GemingaDamagedData }
      - eval_time: 55m
        alertname: GemingaDamagedData
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a found a damaged copy. Check its disk. }
      - { eval_time: 65m, alertname: GemingaDamagedData }

  - name: a disk fills
    interval: 1m
    input_series:
      - { series: 'geminga_disk_total_bytes{instance="a"}', values: 100x15 }
      - { series: 'geminga_disk_free_bytes{instance="a"}', values: 16x6 14x8 }
      - { series: 'geminga_disk_full{instance="a"}', values: 0x13 1 1 }
    alert_rule_test:
      - { eval_time: 11m, alertname: GemingaDiskLow }
      - eval_time: 12m
        alertname: GemingaDiskLow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a has 14% of its disk free. }
      - { eval_time: 13m, alertname: GemingaDiskFull }
      - eval_time: 14m
        alertname: GemingaDiskFull
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a stores no new messages. Free or add disk space. }

  - name: the metadata nears its limit
    interval: 1m
    input_series:
      - { series: 'geminga_metadata_fullness{instance="a"}', values: 0.8 0.9 }
    alert_rule_test:
      - { eval_time: 0m, alertname: GemingaMetadataNearlyFull }
      - eval_time: 1m
        alertname: GemingaMetadataNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a will soon refuse new topics. Delete some, or add memory." }

  - name: a task's first bad record is reported for an hour
    interval: 1m
    input_series:
      - { series: 'geminga_bad_records_total{instance="a"}', values: 0x80 }
      - { series: 'geminga_bad_records_total{instance="a",task="scrub"}', values: _x5 1x75 }
    alert_rule_test:
      - { eval_time: 4m, alertname: GemingaBadRecords }
      - eval_time: 55m
        alertname: GemingaBadRecords
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a skips a record that it cannot use. Its log names the key. }
      - { eval_time: 70m, alertname: GemingaBadRecords }

  - name: a message stays stuck
    interval: 1m
    input_series:
      - { series: 'geminga_subscription_stuck_message_seconds{topic="t",subscription="s"}', values: 0+60x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: GemingaSubscriptionStuck }
      - eval_time: 16m
        alertname: GemingaSubscriptionStuck
        exp_alerts:
          - exp_labels: { severity: warning, topic: t, subscription: s }
            exp_annotations: { summary: s of t has a stuck message. See `geminga subscriptions explain`. }

  - name: a closed topic's backlog grows old
    interval: 1m
    input_series:
      - { series: 'geminga_closed_backlog_age_seconds{namespace="a/b"}', values: 86400 86460 }
    alert_rule_test:
      - { eval_time: 0m, alertname: GemingaUnattendedBacklog }
      - eval_time: 1m
        alertname: GemingaUnattendedBacklog
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a/b }
            exp_annotations:
              summary: A closed topic of a/b has a backlog over a day old. See `geminga subscriptions lagging`.

  - name: audit records are lost
    interval: 1m
    input_series:
      - { series: 'geminga_audit_records_lost_total{instance="a"}', values: 0 0 7 }
    alert_rule_test:
      - { eval_time: 1m, alertname: GemingaAuditRecordsLost }
      - eval_time: 2m
        alertname: GemingaAuditRecordsLost
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a could not keep some audit records. Its log says why they were not stored.

  - name: an outcome is lost
    interval: 1m
    input_series:
      - { series: 'geminga_lost_outcomes_total{instance="a"}', values: 0 0 1 }
    alert_rule_test:
      - { eval_time: 1m, alertname: GemingaOutcomeLost }
      - eval_time: 2m
        alertname: GemingaOutcomeLost
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a found no outcome of a transaction, and took it for aborted. Its log names it.

  - name: a peer is down, and messages wait for it until they expire
    interval: 1m
    input_series:
      - { series: 'geminga_replication_peer_up{cluster="a",remote_cluster="b"}', values: 0x20 }
      - { series: 'geminga_replication_peer_up{cluster="a",remote_cluster="c"}', values: 1x20 }
      - { series: 'pulsar_replication_delay_in_seconds{cluster="a",remote_cluster="b"}', values: 0+60x20 }
      - { series: 'geminga_replication_dropped_total{instance="a"}', values: 0x15 7x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: GemingaPeerDown }
      - { eval_time: 8m, alertname: GemingaReplicationLagging }
      - { eval_time: 10m, alertname: GemingaCopiesDropped }
      - eval_time: 6m
        alertname: GemingaPeerDown
        exp_alerts:
          - exp_labels: { severity: warning, cluster: a, remote_cluster: b }
            exp_annotations:
              summary: a cannot reach b. See `geminga clusters list`.
      - eval_time: 15m
        alertname: GemingaReplicationLagging
        exp_alerts:
          - exp_labels: { severity: warning, cluster: a, remote_cluster: b }
            exp_annotations:
              summary: Messages of a are waiting for b. See `geminga clusters list`.
      - eval_time: 18m
        alertname: GemingaCopiesDropped
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a has removed messages that a peer never got. Its log names the topic.

  - name: a backup is overdue
    interval: 1m
    input_series:
      - { series: 'geminga_backup_age_seconds{cluster="a"}', values: 7260+60x20 }
      - { series: 'geminga_backup_interval_seconds{cluster="a"}', values: 3600x20 }
      - { series: 'geminga_backup_age_seconds{cluster="unscheduled"}', values: 7260+60x20 }
      - { series: 'geminga_backup_interval_seconds{cluster="unscheduled"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: GemingaBackupOverdue }
      - eval_time: 15m
        alertname: GemingaBackupOverdue
        exp_alerts:
          - exp_labels: { severity: critical, cluster: a }
            exp_annotations:
              summary: The newest sound backup of a is older than two intervals. See `geminga backup list`.

  - name: offloading fails
    interval: 1m
    input_series:
      - { series: 'geminga_offload_failures_total{instance="a"}', values: 0+6x40 }
    alert_rule_test:
      - { eval_time: 20m, alertname: GemingaOffloadFailing }
      - eval_time: 35m
        alertname: GemingaOffloadFailing
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a cannot offload some ledgers, so they stay on its disk. Its log says why.
