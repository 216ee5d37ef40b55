# Every alert but the first is a problem in the node's own verdict, as its status page shows it. This file says only
# how long a problem may last. Each alert has its entry in docs/runbook.md, and its case in alerts_test.yml.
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
        expr: quietscan_problem{problem="stage_stuck"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A stage of {{ $labels.instance }} is stuck."
          runbook: docs/runbook.md#quietscanstagestuck

      - alert: QuietscanNodeCrashing
        expr: quietscan_problem{problem="node_crashing"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps crashing or being killed."
          runbook: docs/runbook.md#quietscannodecrashing

      - alert: QuietscanSpoolUnusable
        expr: quietscan_problem{problem="spool_unusable"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read or write its spool."
          runbook: docs/runbook.md#quietscanspoolunusable

      - alert: QuietscanWorkersMissing
        expr: quietscan_problem{problem="workers_missing"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no working filter process."
          runbook: docs/runbook.md#quietscanworkersmissing

      - alert: QuietscanWorkersCrashing
        expr: quietscan_problem{problem="workers_crashing"} == 1
        labels: {severity: warning}
        annotations:
          summary: "Workers on {{ $labels.instance }} keep dying or hanging."
          runbook: docs/runbook.md#quietscanworkerscrashing

      - alert: QuietscanFilterStalled
        expr: avg_over_time(quietscan_problem{problem="filter_stalled"}[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Images are not being filtered on {{ $labels.instance }}."
          runbook: docs/runbook.md#quietscanfilterstalled

      - alert: QuietscanDestinationDown
        expr: avg_over_time(quietscan_problem{problem="destination_down"}[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot deliver to {{ $labels.destination }}."
          runbook: docs/runbook.md#quietscandestinationdown

      - alert: QuietscanDestinationFull
        expr: quietscan_problem{problem="destination_full"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is refusing images for {{ $labels.destination }}, whose queue has its whole share of the spool."
          runbook: docs/runbook.md#quietscandestinationfull

      - alert: QuietscanCommitmentFailing
        expr: avg_over_time(quietscan_problem{problem="commitment_failing"}[5m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} is not committing the images that {{ $labels.instance }} sends."
          runbook: docs/runbook.md#quietscancommitmentfailing

      - alert: QuietscanQueueStalled
        expr: quietscan_problem{problem="queue_stalled"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "An image has waited over 30 minutes in queue {{ $labels.queue }} on {{ $labels.instance }}."
          runbook: docs/runbook.md#quietscanqueuestalled

      - alert: QuietscanItemsFailing
        expr: quietscan_problem{problem="items_failing"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Images in queue {{ $labels.queue }} on {{ $labels.instance }} keep failing."
          runbook: docs/runbook.md#quietscanitemsfailing

      - alert: QuietscanItemsHeld
        expr: quietscan_problem{problem="items_held"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Items in queue {{ $labels.queue }} on {{ $labels.instance }} need a person."
          runbook: docs/runbook.md#quietscanitemsheld

      - alert: QuietscanSeriesNotWhole
        expr: quietscan_problem{problem="series_not_whole"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A derived series from {{ $labels.instance }} is partial, out of date or yet to be withdrawn."
          runbook: docs/runbook.md#quietscanseriesnotwhole

      - alert: QuietscanSpoolFilling
        expr: quietscan_problem{problem="spool_filling"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the spool on {{ $labels.instance }} is full within four hours."
          runbook: docs/runbook.md#quietscanspoolfilling

      - alert: QuietscanSpoolFull
        expr: quietscan_problem{problem="spool_full"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is refusing images for lack of space."
          runbook: docs/runbook.md#quietscanspoolfull

      - alert: QuietscanRefusing
        expr: quietscan_problem{problem="refusing"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused a sender or an image: {{ $labels.reason }}."
          runbook: docs/runbook.md#quietscanrefusing

      - alert: QuietscanOutputReturning
        expr: quietscan_problem{problem="output_returning"} == 1
        labels: {severity: warning}
        annotations:
          summary: "Derived images are coming back to {{ $labels.instance }} from a sender that is no destination."
          runbook: docs/runbook.md#quietscanoutputreturning

      - alert: QuietscanSenderRepeating
        # The problem lapses between a delayed copy's delivery and its return.
        expr: max_over_time(quietscan_problem{problem="sender_repeating"}[10m]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sender }} keeps sending {{ $labels.instance }} the same images. If it is a destination under another name, list it in sends_from."
          runbook: docs/runbook.md#quietscansenderrepeating

      - alert: QuietscanCommitmentUnanswered
        expr: quietscan_problem{problem="commitment_unanswered"} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Scanners have long been waiting for commitment reports from {{ $labels.instance }}."
          runbook: docs/runbook.md#quietscancommitmentunanswered

      - alert: QuietscanCatchUpFailing
        expr: quietscan_problem{problem="catch_up_failing"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch the series that it missed from {{ $labels.destination }}."
          runbook: docs/runbook.md#quietscancatchupfailing

      - alert: QuietscanScannerDrifted
        expr: max_over_time(quietscan_problem{problem="scanner_drifted"}[1h]) == 1
        labels: {severity: warning}
        annotations:
          summary: "The noise or the dose of scanner {{ $labels.station }} has drifted, as {{ $labels.instance }} sees it."
          runbook: docs/runbook.md#quietscanscannerdrifted

      - alert: QuietscanScannerSilent
        expr: quietscan_problem{problem="scanner_silent"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Scanner {{ $labels.station }} has gone silent at {{ $labels.instance }}."
          runbook: docs/runbook.md#quietscanscannersilent

      - alert: QuietscanBadConfig
        expr: quietscan_problem{problem="bad_config"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} failed to reload, and runs its old configuration."
          runbook: docs/runbook.md#quietscanbadconfig

      - alert: QuietscanErrors
        expr: quietscan_problem{problem="errors"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has logged an unexpected error."
          runbook: docs/runbook.md#quietscanerrors
