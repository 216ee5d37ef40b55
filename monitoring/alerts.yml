# Each alert has its entry in docs/runbook.md, and its case in alerts_test.yml.
groups:
  - name: quietscan
    rules:
      - alert: QuietscanDown
        expr: up{job="quietscan"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer; scanners cannot send to it."
          runbook: docs/runbook.md#quietscandown

      - alert: QuietscanStageStuck
        expr: quietscan_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A stage of {{ $labels.instance }} is stuck."
          runbook: docs/runbook.md#quietscanstagestuck

      - alert: QuietscanWorkersMissing
        expr: quietscan_workers_warm == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no working filter process."
          runbook: docs/runbook.md#quietscanworkersmissing

      - alert: QuietscanWorkersCrashing
        expr: increase(quietscan_worker_restarts_total[30m]) > 6
        labels: {severity: warning}
        annotations:
          summary: "Workers on {{ $labels.instance }} keep dying or hanging."
          runbook: docs/runbook.md#quietscanworkerscrashing

      - alert: QuietscanDestinationDown
        expr: avg_over_time(quietscan_destination_up[5m]) < 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot deliver to {{ $labels.destination }}."
          runbook: docs/runbook.md#quietscandestinationdown

      - alert: QuietscanQueueStalled
        expr: quietscan_queue_oldest_age_seconds > 1800
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "An image has waited over 30 minutes in queue {{ $labels.queue }} on {{ $labels.instance }}."
          runbook: docs/runbook.md#quietscanqueuestalled

      - alert: QuietscanItemsHeld
        expr: quietscan_queue_length{state="held"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Items in queue {{ $labels.queue }} on {{ $labels.instance }} need a person."
          runbook: docs/runbook.md#quietscanitemsheld

      - alert: QuietscanSpoolFilling
        expr: predict_linear(quietscan_spool_free_bytes[30m], 4 * 3600) < quietscan_spool_reserve_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the spool on {{ $labels.instance }} is full within four hours."
          runbook: docs/runbook.md#quietscanspoolfilling

      - alert: QuietscanSpoolFull
        expr: quietscan_spool_free_bytes < quietscan_spool_reserve_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is refusing images for lack of space."
          runbook: docs/runbook.md#quietscanspoolfull

      - alert: QuietscanRefusing
        expr: increase(quietscan_refused_total{reason!~"protocol|disk_full"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused a sender or an image: {{ $labels.reason }}."
          runbook: docs/runbook.md#quietscanrefusing

      - alert: QuietscanCommitmentUnanswered
        expr: quietscan_commitment_requests_open > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Scanners have long been waiting for commitment reports from {{ $labels.instance }}."
          runbook: docs/runbook.md#quietscancommitmentunanswered

      - alert: QuietscanBadConfig
        expr: quietscan_config_ok == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} failed to reload, and runs its old configuration."
          runbook: docs/runbook.md#quietscanbadconfig

      - alert: QuietscanErrors
        expr: increase(quietscan_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has logged an unexpected error."
          runbook: docs/runbook.md#quietscanerrors
