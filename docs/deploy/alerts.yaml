# Prometheus alert rules; see ../guides/alerts.md. They expect the scrape job to be named ringmq.
#
# Only the leader of a replica set has the metrics of topics and groups. Their rules drop the label
# `instance`, so that an alert and its silence stay the same when another member leads.
groups:
  - name: ringmq-broker
    rules:
      - alert: RingmqDown
        expr: up{job="ringmq"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          action: Read the broker's log, and the error on Prometheus's page of targets.

      - alert: RingmqNotScraped
        expr: absent(up{job="ringmq"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus has no target in the job ringmq.
          action: Check the job's name and its discovery. No other alert can fire until then.

      - alert: RingmqRestartsOften
        expr: resets(process_cpu_seconds_total{job="ringmq"}[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."
          action: Read its log, and see whether the kernel ended it for lack of memory.

      - alert: RingmqOverloaded
        expr: rate(ringmq_refused_requests_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses requests, for overload or a stalled disk."
          action: Compare the stages of a send with the executors' stalls.

      - alert: RingmqRefusesConnections
        expr: rate(ringmq_refused_connections_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has too many connections, and refuses more."
          action: Look for a client that leaks them, or raise the limits on memory and open files.

      - alert: RingmqRefusesClients
        expr: sum by (cluster, node_id, cause, topic, user) (rate(ringmq_refusals_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} keeps refusing requests: {{ $labels.cause }}."
          action: The labels name the topic and the user, whose client gets the full error.

      - alert: RingmqLimitNearlyReached
        expr: max by (cluster, node_id, limit) (ringmq_limit_used / ringmq_limit_size) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} uses {{ $value | humanizePercentage }} of its limit on {{ $labels.limit }}."
          action: Find the topic or group that has the most, before the limit is reached.

      - alert: RingmqSendsAreSlow
        expr: |
          histogram_quantile(0.99, sum by (cluster, node_id, le) (rate(ringmq_send_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One send in 100 to {{ $labels.node_id }} takes over 250 ms."
          action: Compare the stages of a send with the executors' stalls.

      - alert: RingmqNotRegistered
        expr: max by (cluster, node_id, name_server) (ringmq_name_server_registered) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The name server {{ $labels.name_server }} does not list {{ $labels.node_id }}."
          action: Check that it runs and accepts this broker. The broker's log has the cause.

  - name: ringmq-disk
    rules:
      - alert: RingmqDiskFull
        expr: ringmq_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no room for sends."
          action: Let the groups catch up, shorten a topic's retention, or enlarge the disk.

      - alert: RingmqDiskNearlyFull
        expr: ringmq_disk_free_bytes / ringmq_disk_size_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."
          action: Let the groups catch up, shorten a topic's retention, or enlarge the disk.

      # A new broker's disk fills until retention begins, so the trend counts only on a fuller disk.
      - alert: RingmqDiskFillsSoon
        expr: |
          predict_linear(ringmq_disk_free_bytes[1h], 4 * 3600) < 0
            and ringmq_disk_free_bytes / ringmq_disk_size_bytes < 0.4
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At the last hour's rate, the disk of {{ $labels.instance }} is full within 4 hours."
          action: Let the groups catch up, shorten a topic's retention, or enlarge the disk.

      - alert: RingmqTopicRefusesSends
        expr: max by (cluster, node_id, topic) (ringmq_topic_refused) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }} refuses sends, because its backlog is filling the disk."
          action: Let the group that holds it catch up, or run `ringmq group release`.

      - alert: RingmqMessagesOverdue
        expr: max by (cluster, node_id, topic, consumer_group) (ringmq_overdue_bytes) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} holds {{ $value | humanize1024 }}B of {{ $labels.topic }} past its retention."
          action: Let the group catch up, or run `ringmq group release`.

      # The counter by topic and group appears with its first loss, which `increase` would miss.
      - alert: RingmqMessagesLost
        expr: sum by (cluster, node_id) (increase(ringmq_deleted_unconsumed_messages_total[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "A limit on {{ $labels.node_id }} has deleted messages that were not consumed."
          action: ringmq_retention_lost_messages_total names the topics and groups.

  - name: ringmq-messages
    rules:
      - alert: RingmqGroupLags
        expr: |
          max by (cluster, node_id, topic, consumer_group) (
            rocketmq_consumer_lag_latency_milliseconds{is_system="false", is_retry="false"}
          ) / 1000 > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}."
          action: Run `ringmq group lag`.

      - alert: RingmqGroupHasNoMembers
        expr: |
          sum by (cluster, node_id, consumer_group) (rocketmq_consumer_lag_messages{is_system="false"}) > 0
            and max by (cluster, node_id, consumer_group) (rocketmq_consumer_connections) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} has no member, and a lag of {{ $value | humanize }}."
          action: Start its consumers, or delete the group.

      - alert: RingmqQueuesStopped
        expr: max by (cluster, node_id, topic, consumer_group, cause) (ringmq_stopped_queues) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} does not read all of {{ $labels.topic }}, because its members differ in their {{ $labels.cause }}."
          action: Give all its members the same subscriptions.

      - alert: RingmqDeadLettersWait
        expr: max by (cluster, node_id, consumer_group) (ringmq_dead_letters_waiting) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Dead letters wait in {{ $labels.consumer_group }}: {{ $value | humanize }}."
          action: Run `ringmq dlq list`, and then replay or discard them.

      # By default, 15 check-backs settle a transaction or set it aside within 8 minutes.
      - alert: RingmqTransactionStaysOpen
        expr: max by (cluster, node_id) (ringmq_oldest_open_transaction_seconds) > 600
        labels: { severity: warning }
        annotations:
          summary: "A transaction on {{ $labels.node_id }} has been open for {{ $value | humanizeDuration }}."
          action: Start a producer of its application, which the broker can ask for the outcome.

      # Automatic renewal comes 30 days ahead, so by now that has failed.
      - alert: RingmqCertificateExpires
        expr: min by (cluster, node_id, instance) (ringmq_certificate_expiry_timestamp_seconds) - time() < 21 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.node_id }} expires within 21 days, or has expired."
          action: Replace the files of --tls-cert and --tls-key. The broker needs no restart.

  - name: ringmq-replica-set
    rules:
      - alert: RingmqNoLeader
        expr: max by (cluster, node_id) (ringmq_replica_has_leader) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node_id }} has no leader, and acknowledges nothing."
          action: Bring back a majority of its members, with their folders.

      - alert: RingmqCopyMissing
        expr: |
          max by (cluster, node_id) (
            (ringmq_replica_voters - ringmq_replica_voters_in_step) and ringmq_replica_is_leader == 1
          ) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A member of {{ $labels.node_id }} is away or behind, so the next failure may stop the set."
          action: Run `ringmq cluster members`.

      - alert: RingmqTooFewVoters
        expr: max by (cluster, node_id) (ringmq_replica_voters and ringmq_replica_is_leader == 1) < 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} has fewer than three voters, so any failure stops it."
          action: Run `ringmq cluster members`, and add a member unless one is still copying.

      # A rolling restart of three members takes up to three.
      - alert: RingmqElectionsOften
        expr: max by (cluster, node_id) (increase(ringmq_replica_elections_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} has had over five elections in 15 minutes."
          action: Look for stalls of its members' CPUs, disks or network.

      # A member mends files as it starts, so the first scrape may already count them.
      - alert: RingmqFilesMended
        expr: |
          increase(ringmq_replica_mended_total[1h]) > 0
            or (ringmq_replica_mended_total > 0 and time() - process_start_time_seconds < 3600)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has found damaged files, and mended them from other members."
          action: Check its disk.

      - alert: RingmqClockSkew
        expr: abs(ringmq_replica_clock_skew_seconds) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} from the majority's."
          action: Check that it synchronises its time.
