# Alerts on the metrics of `bqflow monitor --metrics`, for Prometheus 2.42 or later.
# Name the scrape job "bqflow". Keep each `for` on a problem longer than the monitor's --every.
groups:
  - name: bqflow
    rules:
      # A monitor that is down, or has not yet read its broker, reports no problems. That must not
      # resolve their alerts, so these two rules keep their last values until it has read again.
      - record: bqflow:stuck_jobs
        expr: |
          bqflow_problem_jobs{cause!~"failed|will-fail"}
          or (bqflow_problem_jobs and bqflow_problem_flows > 0)
          or (
            bqflow:stuck_jobs and on (job, instance) up
            unless on (job, instance) bqflow_last_read_timestamp_seconds > 0
          )
      - record: bqflow:failing_jobs
        expr: |
          (bqflow_problem_jobs and bqflow_problem_failing == 1)
          or (
            bqflow:failing_jobs and on (job, instance) up
            unless on (job, instance) bqflow_last_read_timestamp_seconds > 0
          )

      # `for` outlasts a redeploy, and `keep_firing_for` a retry that fails again.
      # Workers that keep crashing alternate between two causes, which would restart `for`.
      - alert: BqflowJobsStuck
        expr: |
          bqflow:stuck_jobs{cause!~"unknown|no-worker|idle-worker"}
          or label_replace(
            sum without (cause) (bqflow:stuck_jobs{cause=~"no-worker|idle-worker"}),
            "cause", "no-worker or idle-worker", "", ""
          )
        for: 2m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Jobs are stuck{{ with $labels.queue }} in {{ . }}{{ end }} (cause: {{ $labels.cause }})'
          description: 'Jobs affected: {{ $value | printf "%.0f" }}. Run `bqflow overview` to see why, and what to do.'

      - alert: BqflowJobsFailing
        expr: bqflow:failing_jobs
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Jobs are failing in {{ $labels.queue }}'
          description: >-
            Jobs with this error: {{ $value | printf "%.0f" }}. Run `bqflow overview` to see the error.
            This alert ends when the failures stop, and the failed jobs then still need a retry.

      # A problem is compared with its size after the first two minutes, when it was announced.
      - alert: BqflowProblemGrew
        expr: |
          (bqflow_problem_jobs{cause!="unknown"} > 0)
          >= 10 * min_over_time((bqflow_problem_jobs and bqflow_problem_jobs offset 2m)[1h:1m])
        for: 2m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'A problem has grown tenfold{{ with $labels.queue }} in {{ . }}{{ end }} (cause: {{ $labels.cause }})'
          description: >-
            Jobs affected: {{ $value | printf "%.0f" }}. Run `bqflow overview` to see why.
            This alert ends an hour after the growth, even if the problem remains.

      - alert: BqflowJobsLost
        expr: max_over_time(bqflow_recent_losses[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ if eq $labels.kind "failed-jobs" }}Jobs failed and were deleted{{ else }}Unfinished work
            vanished from the broker{{ end }}{{ with $labels.queue }} in {{ . }}{{ end }}
          description: >-
            The broker no longer has the jobs, so add the work again. The history has the flows that it recorded.
            This alert ends by itself, which does not mean that the work was done.

      - alert: BqflowStatusUnknown
        expr: bqflow:stuck_jobs{cause="unknown"}
        for: 15m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'Jobs may be stuck in {{ $labels.queue }}'
          description: 'Jobs with an unknown status: {{ $value | printf "%.0f" }}. Run `bqflow overview` to see what was checked.'

      - alert: BqflowBrokerUnreachable
        expr: bqflow_broker_up == 0
        for: 2m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'The monitor at {{ $labels.instance }} cannot read its broker'
          description: "The monitor's log has the error. Run `bqflow doctor` to check the connection."

      # The second line finds monitors under another job name, and the last a missing scrape job.
      - alert: BqflowMonitorDown
        expr: |
          up{job="bqflow"} == 0
          or (up == 0 and on (job, instance) last_over_time(bqflow_up[1d]))
          or on () absent(bqflow_up)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'Prometheus gets no metrics from {{ with $labels.instance }}the monitor at {{ . }}{{ else }}any bqflow monitor{{ end }}'
          description: New problems raise no alert. Check that `bqflow monitor --metrics` is running, and that Prometheus can reach it.

      - alert: BqflowMonitorStalled
        expr: time() - bqflow_last_attempt_timestamp_seconds > 2 * bqflow_pass_interval_seconds + 600
        labels: { severity: critical }
        annotations:
          summary: 'The monitor at {{ $labels.instance }} has stopped making passes'
          description: 'Its metrics are {{ $value | humanizeDuration }} old, so new problems raise no alert. Check its log, and restart it.'

      - alert: BqflowHistoryFailing
        expr: bqflow_up == 0 and bqflow_broker_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The monitor at {{ $labels.instance }} cannot use its history'
          description: "Flows are not being recorded, and lost jobs raise no alert. The monitor's log has the error."

      - alert: BqflowPassIncomplete
        expr: bqflow_complete == 0 and bqflow_up == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: 'The monitor at {{ $labels.instance }} does not read all of its broker'
          description: "A problem may be missed. The monitor's log says what was not read."

      - alert: BqflowAlarmsUndelivered
        expr: bqflow_undelivered > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'The monitor at {{ $labels.instance }} cannot send its alarms'
          description: "A --notify target keeps failing. The monitor's log says why."
