# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="a",job="quietscan"}', values: 1x9 0x12}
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
      - {series: 'quietscan_problem{instance="a",problem="stage_stuck"}', values: 0x9 1x12}
    alert_rule_test:
      - {alertname: QuietscanStageStuck, eval_time: 11m, exp_alerts: []}
      - alertname: QuietscanStageStuck
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, problem: stage_stuck}
            exp_annotations:
              summary: "A stage of a is stuck."
              runbook: docs/runbook.md#quietscanstagestuck

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="node_crashing"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: QuietscanNodeCrashing, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanNodeCrashing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: node_crashing}
            exp_annotations:
              summary: "a keeps crashing or being killed."
              runbook: docs/runbook.md#quietscannodecrashing

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="spool_unusable"}', values: 0x9 1x11}
    alert_rule_test:
      - {alertname: QuietscanSpoolUnusable, eval_time: 10m, exp_alerts: []}
      - alertname: QuietscanSpoolUnusable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, problem: spool_unusable}
            exp_annotations:
              summary: "a cannot read or write its spool."
              runbook: docs/runbook.md#quietscanspoolunusable

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="workers_missing"}', values: 0x9 1x15}
    alert_rule_test:
      - {alertname: QuietscanWorkersMissing, eval_time: 14m, exp_alerts: []}
      - alertname: QuietscanWorkersMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, problem: workers_missing}
            exp_annotations:
              summary: "a has no working filter process."
              runbook: docs/runbook.md#quietscanworkersmissing

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="workers_crashing"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: QuietscanWorkersCrashing, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanWorkersCrashing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: workers_crashing}
            exp_annotations:
              summary: "Workers on a keep dying or hanging."
              runbook: docs/runbook.md#quietscanworkerscrashing

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="filter_stalled"}', values: 0x9 1x15}
    alert_rule_test:
      - {alertname: QuietscanFilterStalled, eval_time: 14m, exp_alerts: []}
      - alertname: QuietscanFilterStalled
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: filter_stalled}
            exp_annotations:
              summary: "Images are not being filtered on a."
              runbook: docs/runbook.md#quietscanfilterstalled

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="destination_down",destination="pacs"}', values: 0x9 1x15}
    alert_rule_test:
      - {alertname: QuietscanDestinationDown, eval_time: 14m, exp_alerts: []}
      - alertname: QuietscanDestinationDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: destination_down, destination: pacs}
            exp_annotations:
              summary: "a cannot deliver to pacs."
              runbook: docs/runbook.md#quietscandestinationdown

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="destination_full",destination="pacs"}', values: 0x9 1x11}
    alert_rule_test:
      - {alertname: QuietscanDestinationFull, eval_time: 10m, exp_alerts: []}
      - alertname: QuietscanDestinationFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, problem: destination_full, destination: pacs}
            exp_annotations:
              summary: "a is refusing images for pacs, whose queue has its whole share of the spool."
              runbook: docs/runbook.md#quietscandestinationfull

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="commitment_failing",destination="pacs"}', values: 0x9 1x25}
    alert_rule_test:
      - {alertname: QuietscanCommitmentFailing, eval_time: 24m, exp_alerts: []}
      - alertname: QuietscanCommitmentFailing
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: commitment_failing, destination: pacs}
            exp_annotations:
              summary: "pacs is not committing the images that a sends."
              runbook: docs/runbook.md#quietscancommitmentfailing

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="queue_stalled",queue="pacs"}', values: 0x9 1x15}
    alert_rule_test:
      - {alertname: QuietscanQueueStalled, eval_time: 14m, exp_alerts: []}
      - alertname: QuietscanQueueStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, problem: queue_stalled, queue: pacs}
            exp_annotations:
              summary: "An image has waited over 30 minutes in queue pacs on a."
              runbook: docs/runbook.md#quietscanqueuestalled

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="items_failing",queue="pacs"}', values: 0x9 1x25}
    alert_rule_test:
      - {alertname: QuietscanItemsFailing, eval_time: 24m, exp_alerts: []}
      - alertname: QuietscanItemsFailing
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: items_failing, queue: pacs}
            exp_annotations:
              summary: "Images in queue pacs on a keep failing."
              runbook: docs/runbook.md#quietscanitemsfailing

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="items_held",queue="pacs"}', values: 0x9 1x15}
    alert_rule_test:
      - {alertname: QuietscanItemsHeld, eval_time: 14m, exp_alerts: []}
      - alertname: QuietscanItemsHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: items_held, queue: pacs}
            exp_annotations:
              summary: "Items in queue pacs on a need a person."
              runbook: docs/runbook.md#quietscanitemsheld

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="series_not_whole"}', values: 0x9 1x15}
    alert_rule_test:
      - {alertname: QuietscanSeriesNotWhole, eval_time: 14m, exp_alerts: []}
      - alertname: QuietscanSeriesNotWhole
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: series_not_whole}
            exp_annotations:
              summary: "A derived series from a is partial, out of date or yet to be withdrawn."
              runbook: docs/runbook.md#quietscanseriesnotwhole

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="spool_filling"}', values: 0x9 1x25}
    alert_rule_test:
      - {alertname: QuietscanSpoolFilling, eval_time: 24m, exp_alerts: []}
      - alertname: QuietscanSpoolFilling
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: spool_filling}
            exp_annotations:
              summary: "At this rate the spool on a is full within four hours."
              runbook: docs/runbook.md#quietscanspoolfilling

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="spool_full"}', values: 0x9 1x11}
    alert_rule_test:
      - {alertname: QuietscanSpoolFull, eval_time: 10m, exp_alerts: []}
      - alertname: QuietscanSpoolFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, problem: spool_full}
            exp_annotations:
              summary: "a is refusing images for lack of space."
              runbook: docs/runbook.md#quietscanspoolfull

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="refusing",reason="unknown_sender"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: QuietscanRefusing, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanRefusing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: refusing, reason: unknown_sender}
            exp_annotations:
              summary: "a has refused a sender or an image: unknown_sender."
              runbook: docs/runbook.md#quietscanrefusing

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="output_returning"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: QuietscanOutputReturning, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanOutputReturning
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: output_returning}
            exp_annotations:
              summary: "Derived images are coming back to a from a sender that is no destination."
              runbook: docs/runbook.md#quietscanoutputreturning

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="sender_repeating",sender="ROUTER"}', values: _x10 1 stale}
    alert_rule_test:
      - {alertname: QuietscanSenderRepeating, eval_time: 21m, exp_alerts: []}
      - alertname: QuietscanSenderRepeating
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: sender_repeating, sender: ROUTER}
            exp_annotations:
              summary: "ROUTER keeps sending a the same images. If it is a destination under another name, list it in sends_from."
              runbook: docs/runbook.md#quietscansenderrepeating

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="commitment_unanswered"}', values: 0x9 1x130}
    alert_rule_test:
      - {alertname: QuietscanCommitmentUnanswered, eval_time: 129m, exp_alerts: []}
      - alertname: QuietscanCommitmentUnanswered
        eval_time: 131m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: commitment_unanswered}
            exp_annotations:
              summary: "Scanners have long been waiting for commitment reports from a."
              runbook: docs/runbook.md#quietscancommitmentunanswered

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="catch_up_failing",destination="pacs"}', values: 0x9 1x25}
    alert_rule_test:
      - {alertname: QuietscanCatchUpFailing, eval_time: 24m, exp_alerts: []}
      - alertname: QuietscanCatchUpFailing
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: catch_up_failing, destination: pacs}
            exp_annotations:
              summary: "a cannot fetch the series that it missed from pacs."
              runbook: docs/runbook.md#quietscancatchupfailing

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="scanner_drifted",station="CT2"}', values: 0x9 1x5 0x30}
    alert_rule_test:
      - {alertname: QuietscanScannerDrifted, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanScannerDrifted
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: scanner_drifted, station: CT2}
            exp_annotations:
              summary: "The noise or the dose of scanner CT2 has drifted, as a sees it."
              runbook: docs/runbook.md#quietscanscannerdrifted

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="scanner_silent",station="CT2"}', values: 0x9 1x40}
    alert_rule_test:
      - {alertname: QuietscanScannerSilent, eval_time: 39m, exp_alerts: []}
      - alertname: QuietscanScannerSilent
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: scanner_silent, station: CT2}
            exp_annotations:
              summary: "Scanner CT2 has gone silent at a."
              runbook: docs/runbook.md#quietscanscannersilent

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="bad_config"}', values: 0x9 1x11}
    alert_rule_test:
      - {alertname: QuietscanBadConfig, eval_time: 10m, exp_alerts: []}
      - alertname: QuietscanBadConfig
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: bad_config}
            exp_annotations:
              summary: "a failed to reload, and runs its old configuration."
              runbook: docs/runbook.md#quietscanbadconfig

  - interval: 1m
    input_series:
      - {series: 'quietscan_problem{instance="a",problem="errors"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: QuietscanErrors, eval_time: 9m, exp_alerts: []}
      - alertname: QuietscanErrors
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, problem: errors}
            exp_annotations:
              summary: "a has logged an unexpected error."
              runbook: docs/runbook.md#quietscanerrors
