# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="quietscan",instance="a"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: QuietscanDown, eval_time: 11m, exp_alerts: []}
      - alertname: QuietscanDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: quietscan}
            exp_annotations:
              summary: "a does not answer; scanners cannot send to it."
              runbook: docs/runbook.md#quietscandown

  - interval: 1m
    input_series:
      - {series: 'quietscan_healthy{instance="a"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: QuietscanStageStuck, eval_time: 11m, exp_alerts: []}
      - alertname: QuietscanStageStuck
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "A stage of a is stuck."
              runbook: docs/runbook.md#quietscanstagestuck

  - interval: 1m
    input_series:
      - {series: 'quietscan_workers_warm{instance="a"}', values: 2x9 0x20}
    alert_rule_test:
      - {alertname: QuietscanWorkersMissing, eval_time: 15m, exp_alerts: []}
      - alertname: QuietscanWorkersMissing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a has no working filter process."
              runbook: docs/runbook.md#quietscanworkersmissing

  - interval: 1m
    input_series:
      - {series: 'quietscan_worker_restarts_total{instance="a"}', values: 0x9 3x9 4+1x10}
    alert_rule_test:
      - {alertname: QuietscanWorkersCrashing, eval_time: 19m, exp_alerts: []}
      - alertname: QuietscanWorkersCrashing
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Workers on a keep dying or hanging."
              runbook: docs/runbook.md#quietscanworkerscrashing

  - interval: 1m
    input_series:
      - {series: 'quietscan_destination_up{instance="a",destination="pacs"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: QuietscanDestinationDown, eval_time: 14m, exp_alerts: []}
      - alertname: QuietscanDestinationDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, destination: pacs}
            exp_annotations:
              summary: "a cannot deliver to pacs."
              runbook: docs/runbook.md#quietscandestinationdown

  - interval: 1m
    input_series:
      - {series: 'quietscan_queue_oldest_age_seconds{instance="a",queue="pacs"}', values: 0+60x50}
    alert_rule_test:
      - {alertname: QuietscanQueueStalled, eval_time: 29m, exp_alerts: []}
      - alertname: QuietscanQueueStalled
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, queue: pacs}
            exp_annotations:
              summary: "An image has waited over 30 minutes in queue pacs on a."
              runbook: docs/runbook.md#quietscanqueuestalled

  - interval: 1m
    input_series:
      - {series: 'quietscan_queue_length{instance="a",queue="pacs",state="held"}', values: 0x9 2x20}
      - {series: 'quietscan_queue_length{instance="a",queue="pacs",state="waiting"}', values: 50x30}
    alert_rule_test:
      - {alertname: QuietscanItemsHeld, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanItemsHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, queue: pacs, state: held}
            exp_annotations:
              summary: "Items in queue pacs on a need a person."
              runbook: docs/runbook.md#quietscanitemsheld

  - interval: 1m
    input_series:
      - {series: 'quietscan_spool_free_bytes{instance="a"}', values: 50000x29 50000-500x60}
      - {series: 'quietscan_spool_reserve_bytes{instance="a"}', values: 1000x90}
    alert_rule_test:
      - {alertname: QuietscanSpoolFilling, eval_time: 29m, exp_alerts: []}
      - alertname: QuietscanSpoolFilling
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "At this rate the spool on a is full within four hours."
              runbook: docs/runbook.md#quietscanspoolfilling

  - interval: 1m
    input_series:
      - {series: 'quietscan_spool_free_bytes{instance="a"}', values: 5000x9 900x20}
      - {series: 'quietscan_spool_reserve_bytes{instance="a"}', values: 1000x30}
    alert_rule_test:
      - {alertname: QuietscanSpoolFull, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanSpoolFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a is refusing images for lack of space."
              runbook: docs/runbook.md#quietscanspoolfull

  - interval: 1m
    input_series:
      - {series: 'quietscan_refused_total{instance="a",reason="unknown_sender"}', values: 0x9 1x20}
      - {series: 'quietscan_refused_total{instance="a",reason="protocol"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: QuietscanRefusing, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanRefusing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: unknown_sender}
            exp_annotations:
              summary: "a has refused a sender or an image: unknown_sender."
              runbook: docs/runbook.md#quietscanrefusing

  - interval: 1m
    input_series:
      - {series: 'quietscan_commitment_requests_open{instance="a"}', values: 0x9 1x300}
    alert_rule_test:
      - {alertname: QuietscanCommitmentUnanswered, eval_time: 100m, exp_alerts: []}
      - alertname: QuietscanCommitmentUnanswered
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Scanners have long been waiting for commitment reports from a."
              runbook: docs/runbook.md#quietscancommitmentunanswered

  - interval: 1m
    input_series:
      - {series: 'quietscan_config_ok{instance="a"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: QuietscanBadConfig, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanBadConfig
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a failed to reload, and runs its old configuration."
              runbook: docs/runbook.md#quietscanbadconfig

  - interval: 1m
    input_series:
      - {series: 'quietscan_errors_total{instance="a"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: QuietscanErrors, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a has logged an unexpected error."
              runbook: docs/runbook.md#quietscanerrors
