# Alert rules for Closeout's /metrics. docs/runbook.md says what to do about each, and how to scrape.
# Every web process reports the whole installation, so each rule takes the maximum over a job's instances.
groups:
  - name: closeout-running
    rules:
      - alert: CloseoutUnreachable
        expr: max by (job) (up{job="closeout"}) == 0 or absent(up{job="closeout"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No web process answers, or the database is away. Closeout cannot send this alert itself.
      - alert: CloseoutRoleDown
        expr: max by (job, role) (closeout_role_healthy) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The role {{ $labels.role }} has no live process.
      - alert: CloseoutBackendDown
        expr: max by (job, backend) (closeout_backend_down) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The backend {{ $labels.backend }} does not answer its probe, takes no timers, or fires early.
      - alert: CloseoutSourceDown
        expr: max by (job) (closeout_alerts_active{kind="source_down"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A shard of a shop's database cannot be read.
      - alert: CloseoutChoreFailing
        expr: max by (job, chore) (closeout_chore_failures) >= 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The chore {{ $labels.chore }} has failed {{ $value }} times in a row.
      - alert: CloseoutMessagesFailing
        expr: max by (job, topic) (closeout_messages_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Closeout cannot send its {{ $labels.topic }} by e-mail or webhook.

  - name: closeout-closing
    rules:
      - alert: CloseoutOrdersOverdue
        expr: max by (job) (closeout_longest_past_grace_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An order is {{ $value | humanizeDuration }} past its deadline and grace.
      - alert: CloseoutFailedCloses
        expr: max by (job) (closeout_failed_closes) >= 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The closes of {{ $value }} orders are failing.
      - alert: CloseoutCloseFailingLong
        expr: max by (job) (closeout_oldest_failed_close_seconds) > 120
        labels: {severity: warning}
        annotations:
          summary: An order's close has been failing for {{ $value | humanizeDuration }}.
      - alert: CloseoutOtherFailures
        expr: max by (job) (closeout_other_failures) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A notice or a gateway call is failing for {{ $value }} orders, without holding up a close.
      - alert: CloseoutEventsUndelivered
        expr: max by (job) (closeout_oldest_undelivered_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An event has not reached the shop after {{ $value | humanizeDuration }}.
      - alert: CloseoutClosingPaused
        expr: max by (job) (closeout_pauses) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Closing is paused, so unpaid orders stay open.

  # These follow Closeout's own incidents, so their limits are those under [alerts] in closeout.toml.
  - name: closeout-books
    rules:
      - alert: CloseoutRunHeld
        expr: max by (job) (closeout_alerts_active{kind="run_held"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A reconciliation run is held, and waits for approval.
      - alert: CloseoutRunFailed
        expr: max by (job) (closeout_alerts_active{kind="run_failed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A reconciliation run failed.
      - alert: CloseoutRunMissed
        expr: max by (job) (closeout_alerts_active{kind="run_missed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: The nightly reconciliation did not happen.
      - alert: CloseoutStatementMissing
        expr: max by (job) (closeout_alerts_active{kind="statement_missing"}) > 0
        labels: {severity: warning}
        annotations:
          summary: An account's statement is missing.
      - alert: CloseoutRefundOwed
        expr: max by (job) (closeout_alerts_active{kind="refund_owed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A refund has been owed for too long.
