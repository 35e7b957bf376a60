# For `promtool test rules`. Each test has a time at which its alert is quiet, and one at which it fires.
rule_files: [../../docs/deploy/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: One missed scrape is no outage, and other jobs do not count
    interval: 1m
    input_series:
      - { series: 'up{job="ringmq", instance="a"}', values: 1 0x5 }
      - { series: 'up{job="ringmq", instance="b"}', values: 1 1 0 1x3 }
      - { series: 'up{job="node", instance="c"}', values: 0x6 }
    alert_rule_test:
      - { alertname: RingmqDown, eval_time: 1m, exp_alerts: [] }
      - alertname: RingmqDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: ringmq, instance: a }
            exp_annotations:
              summary: a does not answer scrapes.
              action: Read the broker's log, and the error on Prometheus's page of targets.

  - name: A job that has lost its targets is noticed
    interval: 1m
    input_series:
      - { series: 'up{job="ringmq", instance="a"}', values: 1 1 stale }
    alert_rule_test:
      - { alertname: RingmqNotScraped, eval_time: 6m, exp_alerts: [] }
      - alertname: RingmqNotScraped
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: ringmq }
            exp_annotations:
              summary: Prometheus has no target in the job ringmq.
              action: Check the job's name and its discovery. No other alert can fire until then.

  - name: Two restarts pass, and a third does not
    interval: 1m
    input_series:
      - { series: 'process_cpu_seconds_total{job="ringmq", instance="a"}', values: 9 1 9 1 9 1 }
      - { series: 'process_cpu_seconds_total{job="node", instance="b"}', values: 9 1 9 1 9 1 }
    alert_rule_test:
      - { alertname: RingmqRestartsOften, eval_time: 4m, exp_alerts: [] }
      - alertname: RingmqRestartsOften
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: ringmq, instance: a }
            exp_annotations:
              summary: a has restarted 3 times in 30 minutes.
              action: Read its log, and see whether the kernel ended it for lack of memory.

  - name: One burst of refused requests is not an overload
    interval: 1m
    input_series:
      - { series: 'ringmq_refused_requests_total{instance="a"}', values: 0+10x10 }
      - { series: 'ringmq_refused_requests_total{instance="b"}', values: 0 5000x10 }
    alert_rule_test:
      - { alertname: RingmqOverloaded, eval_time: 5m, exp_alerts: [] }
      - alertname: RingmqOverloaded
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a refuses requests, for overload or a stalled disk.
              action: Compare the stages of a send with the executors' stalls.

  - name: Refused connections count while they go on
    interval: 1m
    input_series:
      - { series: 'ringmq_refused_connections_total{instance="a"}', values: 0+1x10 }
      - { series: 'ringmq_refused_connections_total{instance="b"}', values: 0 500x10 }
    alert_rule_test:
      - { alertname: RingmqRefusesConnections, eval_time: 5m, exp_alerts: [] }
      - alertname: RingmqRefusesConnections
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has too many connections, and refuses more.
              action: Look for a client that leaks them, or raise the limits on memory and open files.

  - name: A user who keeps being refused is named
    interval: 1m
    input_series:
      - series: ringmq_refusals_total{node_id="a", cause="quota", topic="orders", user="shop"}
        values: 0+1x20
      - series: ringmq_refusals_total{node_id="a", cause="quota", topic="orders", user="once"}
        values: 0 50x20
    alert_rule_test:
      - { alertname: RingmqRefusesClients, eval_time: 15m, exp_alerts: [] }
      - alertname: RingmqRefusesClients
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a, cause: quota, topic: orders, user: shop }
            exp_annotations:
              summary: "a keeps refusing requests: quota."
              action: The labels name the topic and the user, whose client gets the full error.

  - name: Each limit is compared with its own size
    interval: 1m
    input_series:
      - { series: 'ringmq_limit_used{node_id="a", limit="timers"}', values: 90x6 }
      - { series: 'ringmq_limit_size{node_id="a", limit="timers"}', values: 100x6 }
      - { series: 'ringmq_limit_used{node_id="a", limit="transactions"}', values: 800x6 }
      - { series: 'ringmq_limit_size{node_id="a", limit="transactions"}', values: 1000x6 }
    alert_rule_test:
      - { alertname: RingmqLimitNearlyReached, eval_time: 4m, exp_alerts: [] }
      - alertname: RingmqLimitNearlyReached
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a, limit: timers }
            exp_annotations:
              summary: a uses 90% of its limit on timers.
              action: Find the topic or group that has the most, before the limit is reached.

  - name: Five slow sends in 100 count, and one in 1,000 does not
    interval: 1m
    input_series:
      - { series: 'ringmq_send_seconds_bucket{node_id="a", le="0.004096"}', values: 0+95x12 }
      - { series: 'ringmq_send_seconds_bucket{node_id="a", le="0.262144"}', values: 0+95x12 }
      - { series: 'ringmq_send_seconds_bucket{node_id="a", le="0.524288"}', values: 0+100x12 }
      - { series: 'ringmq_send_seconds_bucket{node_id="a", le="+Inf"}', values: 0+100x12 }
      - { series: 'ringmq_send_seconds_bucket{node_id="b", le="0.004096"}', values: 0+999x12 }
      - { series: 'ringmq_send_seconds_bucket{node_id="b", le="0.262144"}', values: 0+999x12 }
      - { series: 'ringmq_send_seconds_bucket{node_id="b", le="0.524288"}', values: 0+1000x12 }
      - { series: 'ringmq_send_seconds_bucket{node_id="b", le="+Inf"}', values: 0+1000x12 }
    alert_rule_test:
      - { alertname: RingmqSendsAreSlow, eval_time: 10m, exp_alerts: [] }
      - alertname: RingmqSendsAreSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a }
            exp_annotations:
              summary: One send in 100 to a takes over 250 ms.
              action: Compare the stages of a send with the executors' stalls.

  - name: One registered member is enough for a name server
    interval: 1m
    input_series:
      - { series: 'ringmq_name_server_registered{node_id="a", name_server="ns1", instance="a"}', values: 0x6 }
      - { series: 'ringmq_name_server_registered{node_id="a", name_server="ns2", instance="a"}', values: 0x6 }
      - { series: 'ringmq_name_server_registered{node_id="a", name_server="ns2", instance="b"}', values: 1x6 }
    alert_rule_test:
      - { alertname: RingmqNotRegistered, eval_time: 4m, exp_alerts: [] }
      - alertname: RingmqNotRegistered
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a, name_server: ns1 }
            exp_annotations:
              summary: The name server ns1 does not list a.
              action: Check that it runs and accepts this broker. The broker's log has the cause.

  - name: A full disk fires at once
    interval: 1m
    input_series:
      - { series: 'ringmq_disk_full{instance="a"}', values: 0 1 0 }
    alert_rule_test:
      - { alertname: RingmqDiskFull, eval_time: 0m, exp_alerts: [] }
      - { alertname: RingmqDiskFull, eval_time: 2m, exp_alerts: [] }
      - alertname: RingmqDiskFull
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a has no room for sends.
              action: Let the groups catch up, shorten a topic's retention, or enlarge the disk.

  - name: A disk that retention keeps at 85% is not nearly full
    interval: 1m
    input_series:
      - { series: 'ringmq_disk_free_bytes{instance="a"}', values: 5x6 }
      - { series: 'ringmq_disk_free_bytes{instance="b"}', values: 15x6 }
      - { series: 'ringmq_disk_size_bytes{instance="a"}', values: 100x6 }
      - { series: 'ringmq_disk_size_bytes{instance="b"}', values: 100x6 }
    alert_rule_test:
      - { alertname: RingmqDiskNearlyFull, eval_time: 4m, exp_alerts: [] }
      - alertname: RingmqDiskNearlyFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has 5% of its disk left.
              action: Let the groups catch up, shorten a topic's retention, or enlarge the disk.

  - name: A trend counts only if it is steep and the disk is well used
    interval: 1m
    input_series:
      - { series: 'ringmq_disk_free_bytes{instance="a"}', values: 3000-20x20 }
      - { series: 'ringmq_disk_free_bytes{instance="b"}', values: 3000-1x20 }
      - { series: 'ringmq_disk_free_bytes{instance="c"}', values: 9000-100x20 }
      - { series: 'ringmq_disk_size_bytes{instance="a"}', values: 10000x20 }
      - { series: 'ringmq_disk_size_bytes{instance="b"}', values: 10000x20 }
      - { series: 'ringmq_disk_size_bytes{instance="c"}', values: 10000x20 }
    alert_rule_test:
      - { alertname: RingmqDiskFillsSoon, eval_time: 15m, exp_alerts: [] }
      - alertname: RingmqDiskFillsSoon
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: At the last hour's rate, the disk of a is full within 4 hours.
              action: Let the groups catch up, shorten a topic's retention, or enlarge the disk.

  - name: A topic that refuses sends fires at once
    interval: 1m
    input_series:
      - { series: 'ringmq_topic_refused{topic="orders"}', values: 0 1 }
    alert_rule_test:
      - { alertname: RingmqTopicRefusesSends, eval_time: 0m, exp_alerts: [] }
      - alertname: RingmqTopicRefusesSends
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, topic: orders }
            exp_annotations:
              summary: orders refuses sends, because its backlog is filling the disk.
              action: Let the group that holds it catch up, or run `ringmq group release`.

  - name: Overdue messages have an hour to be consumed
    interval: 1m
    input_series:
      - { series: 'ringmq_overdue_bytes{topic="orders", consumer_group="audit"}', values: 2097152x61 }
    alert_rule_test:
      - { alertname: RingmqMessagesOverdue, eval_time: 59m, exp_alerts: [] }
      - alertname: RingmqMessagesOverdue
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, topic: orders, consumer_group: audit }
            exp_annotations:
              summary: audit holds 2MiB of orders past its retention.
              action: Let the group catch up, or run `ringmq group release`.

  - name: The first lost message fires, and an old loss does not
    interval: 1m
    input_series:
      - { series: 'ringmq_deleted_unconsumed_messages_total{node_id="a"}', values: 0 0 1x20 }
      - { series: 'ringmq_deleted_unconsumed_messages_total{node_id="b"}', values: 7x20 }
    alert_rule_test:
      - { alertname: RingmqMessagesLost, eval_time: 1m, exp_alerts: [] }
      - { alertname: RingmqMessagesLost, eval_time: 18m, exp_alerts: [] }
      - alertname: RingmqMessagesLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, node_id: a }
            exp_annotations:
              summary: A limit on a has deleted messages that were not consumed.
              action: ringmq_retention_lost_messages_total names the topics and groups.

  - name: A lag outlasts a change of leader, and retries are no lag
    interval: 1m
    input_series:
      - series: rocketmq_consumer_lag_latency_milliseconds{topic="orders", consumer_group="billing", is_system="false", is_retry="false", instance="a"}
        values: 360000x4 stale
      - series: rocketmq_consumer_lag_latency_milliseconds{topic="orders", consumer_group="billing", is_system="false", is_retry="false", instance="b"}
        values: _x5 360000x6
      - series: rocketmq_consumer_lag_latency_milliseconds{topic="orders", consumer_group="audit", is_system="false", is_retry="false", instance="a"}
        values: 290000x11
      - series: rocketmq_consumer_lag_latency_milliseconds{topic="%RETRY%audit", consumer_group="audit", is_system="false", is_retry="true", instance="a"}
        values: 360000x11
    alert_rule_test:
      - { alertname: RingmqGroupLags, eval_time: 9m, exp_alerts: [] }
      - alertname: RingmqGroupLags
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, topic: orders, consumer_group: billing }
            exp_annotations:
              summary: billing is 6m 0s behind in orders.
              action: Run `ringmq group lag`.

  - name: A group needs members only while it has messages
    interval: 1m
    input_series:
      - series: rocketmq_consumer_lag_messages{topic="orders", consumer_group="billing", is_system="false"}
        values: 13x11
      - { series: 'rocketmq_consumer_connections{consumer_group="billing"}', values: 0x11 }
      - series: rocketmq_consumer_lag_messages{topic="orders", consumer_group="idle", is_system="false"}
        values: 0x11
      - { series: 'rocketmq_consumer_connections{consumer_group="idle"}', values: 0x11 }
      - series: rocketmq_consumer_lag_messages{topic="orders", consumer_group="busy", is_system="false"}
        values: 13x11
      - { series: 'rocketmq_consumer_connections{consumer_group="busy"}', values: 2x11 }
    alert_rule_test:
      - { alertname: RingmqGroupHasNoMembers, eval_time: 9m, exp_alerts: [] }
      - alertname: RingmqGroupHasNoMembers
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, consumer_group: billing }
            exp_annotations:
              summary: billing has no member, and a lag of 13.
              action: Start its consumers, or delete the group.

  - name: Members may differ for the length of a roll-out
    interval: 1m
    input_series:
      - series: ringmq_stopped_queues{topic="orders", consumer_group="billing", cause="filters"}
        values: 2x11
      - series: ringmq_stopped_queues{topic="orders", consumer_group="audit", cause="topics"}
        values: 2x7 stale
    alert_rule_test:
      - { alertname: RingmqQueuesStopped, eval_time: 9m, exp_alerts: [] }
      - alertname: RingmqQueuesStopped
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, topic: orders, consumer_group: billing, cause: filters }
            exp_annotations:
              summary: billing does not read all of orders, because its members differ in their filters.
              action: Give all its members the same subscriptions.

  - name: Dead letters fire until they are replayed
    interval: 1m
    input_series:
      - { series: 'ringmq_dead_letters_waiting{consumer_group="billing"}', values: 4x6 0 }
    alert_rule_test:
      - { alertname: RingmqDeadLettersWait, eval_time: 4m, exp_alerts: [] }
      - { alertname: RingmqDeadLettersWait, eval_time: 7m, exp_alerts: [] }
      - alertname: RingmqDeadLettersWait
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, consumer_group: billing }
            exp_annotations:
              summary: "Dead letters wait in billing: 4."
              action: Run `ringmq dlq list`, and then replay or discard them.

  - name: A certificate is reported from 21 days before its end
    interval: 1m
    input_series:
      - { series: 'ringmq_certificate_expiry_timestamp_seconds{node_id="a"}', values: 1815000x12 }
    alert_rule_test:
      - { alertname: RingmqCertificateExpires, eval_time: 10m, exp_alerts: [] }
      - alertname: RingmqCertificateExpires
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a }
            exp_annotations:
              summary: The certificate of a expires within 21 days, or has expired.
              action: Replace the files of --tls-cert and --tls-key. The broker needs no restart.

  - name: A transaction may stay open while its check-backs last
    interval: 1m
    input_series:
      - { series: 'ringmq_oldest_open_transaction_seconds{node_id="a"}', values: 0+60x12 }
    alert_rule_test:
      - { alertname: RingmqTransactionStaysOpen, eval_time: 10m, exp_alerts: [] }
      - alertname: RingmqTransactionStaysOpen
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a }
            exp_annotations:
              summary: A transaction on a has been open for 11m 0s.
              action: Start a producer of its application, which the broker can ask for the outcome.

  - name: One member that is cut off does not make the set leaderless
    interval: 1m
    input_series:
      - { series: 'ringmq_replica_has_leader{node_id="a", instance="a"}', values: 1 0x3 }
      - { series: 'ringmq_replica_has_leader{node_id="b", instance="b"}', values: 0x4 }
      - { series: 'ringmq_replica_has_leader{node_id="b", instance="c"}', values: 1x4 }
    alert_rule_test:
      - { alertname: RingmqNoLeader, eval_time: 1m, exp_alerts: [] }
      - alertname: RingmqNoLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, node_id: a }
            exp_annotations:
              summary: a has no leader, and acknowledges nothing.
              action: Bring back a majority of its members, with their folders.

  - name: Only the leader's count of copies is believed
    interval: 1m
    input_series:
      - { series: 'ringmq_replica_is_leader{node_id="a", instance="a"}', values: 1x6 }
      - { series: 'ringmq_replica_voters{node_id="a", instance="a"}', values: 3x6 }
      - { series: 'ringmq_replica_voters_in_step{node_id="a", instance="a"}', values: 2x6 }
      - { series: 'ringmq_replica_is_leader{node_id="b", instance="b"}', values: 1x6 }
      - { series: 'ringmq_replica_voters{node_id="b", instance="b"}', values: 3x6 }
      - { series: 'ringmq_replica_voters_in_step{node_id="b", instance="b"}', values: 3x6 }
      - { series: 'ringmq_replica_is_leader{node_id="b", instance="c"}', values: 0x6 }
      - { series: 'ringmq_replica_voters{node_id="b", instance="c"}', values: 3x6 }
      - { series: 'ringmq_replica_voters_in_step{node_id="b", instance="c"}', values: 1x6 }
    alert_rule_test:
      - { alertname: RingmqCopyMissing, eval_time: 4m, exp_alerts: [] }
      - alertname: RingmqCopyMissing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a }
            exp_annotations:
              summary: A member of a is away or behind, so the next failure may stop the set.
              action: Run `ringmq cluster members`.

  - name: Two voters are too few
    interval: 1m
    input_series:
      - { series: 'ringmq_replica_is_leader{node_id="a"}', values: 1x6 }
      - { series: 'ringmq_replica_voters{node_id="a"}', values: 2x6 }
      - { series: 'ringmq_replica_is_leader{node_id="b"}', values: 1x6 }
      - { series: 'ringmq_replica_voters{node_id="b"}', values: 3x6 }
    alert_rule_test:
      - { alertname: RingmqTooFewVoters, eval_time: 4m, exp_alerts: [] }
      - alertname: RingmqTooFewVoters
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a }
            exp_annotations:
              summary: a has fewer than three voters, so any failure stops it.
              action: Run `ringmq cluster members`, and add a member unless one is still copying.

  - name: Three members that each see a rolling restart are not too many elections
    interval: 1m
    input_series:
      - { series: 'ringmq_replica_elections_total{node_id="a", instance="a"}', values: 1x15 2+1x6 }
      - { series: 'ringmq_replica_elections_total{node_id="b", instance="b"}', values: 1x15 2 3 4x4 }
      - { series: 'ringmq_replica_elections_total{node_id="b", instance="c"}', values: 1x15 2 3 4x4 }
      - { series: 'ringmq_replica_elections_total{node_id="b", instance="d"}', values: 1x15 2 3 4x4 }
    alert_rule_test:
      - { alertname: RingmqElectionsOften, eval_time: 19m, exp_alerts: [] }
      - alertname: RingmqElectionsOften
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: a }
            exp_annotations:
              summary: a has had over five elections in 15 minutes.
              action: Look for stalls of its members' CPUs, disks or network.

  - name: Files that were mended before the first scrape count for an hour
    interval: 1m
    input_series:
      - { series: 'ringmq_replica_mended_total{instance="a"}', values: 2x70 }
      - { series: 'process_start_time_seconds{instance="a"}', values: 0x70 }
      - { series: 'ringmq_replica_mended_total{instance="b"}', values: 0x70 }
      - { series: 'process_start_time_seconds{instance="b"}', values: 0x70 }
    alert_rule_test:
      - { alertname: RingmqFilesMended, eval_time: 61m, exp_alerts: [] }
      - alertname: RingmqFilesMended
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has found damaged files, and mended them from other members.
              action: Check its disk.

  - name: Files that are mended long after the start count too
    interval: 1m
    input_series:
      - { series: 'ringmq_replica_mended_total{instance="a"}', values: 0x69 1 }
      - { series: 'process_start_time_seconds{instance="a"}', values: 0x70 }
    alert_rule_test:
      - { alertname: RingmqFilesMended, eval_time: 69m, exp_alerts: [] }
      - alertname: RingmqFilesMended
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has found damaged files, and mended them from other members.
              action: Check its disk.

  - name: A clock that is behind counts too
    interval: 1m
    input_series:
      - { series: 'ringmq_replica_clock_skew_seconds{instance="a"}', values: -3x6 }
      - { series: 'ringmq_replica_clock_skew_seconds{instance="b"}', values: 0.5x6 }
    alert_rule_test:
      - { alertname: RingmqClockSkew, eval_time: 4m, exp_alerts: [] }
      - alertname: RingmqClockSkew
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The clock of a is 3s from the majority's.
              action: Check that it synchronises its time.
