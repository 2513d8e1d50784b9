# A Prometheus rule file. The chart wraps it in a PrometheusRule; it also works as it is.
groups:
- name: berth
  rules:
  - alert: BerthHasNoLeader
    expr: absent(berth_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of Berth is scheduling, or none can be scraped.
      description: >-
        Managed pods cannot start. Look at the pods and their logs in berth-system.
        `berth bypass on` lets pods run unmetered meanwhile.

  - alert: BerthIsBypassed
    expr: max(berth_bypassed) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Quotas and gangs are not being enforced.
      description: Once the outage is over, run `berth bypass off`.

  - alert: BerthConfigurationRefused
    expr: max(berth_config_refused) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The SchedulerConfiguration cannot be used, so an earlier version is in force.
      description: "`kubectl describe schedulerconfiguration berth` says what is wrong with it."

  - alert: BerthWebhookIsSlow
    expr: >-
      histogram_quantile(0.99,
        sum by (le) (rate(berth_webhook_duration_seconds_bucket{hook="pods"}[5m]))) > 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Creating a managed pod takes over a second.
      description: >-
        The 99th percentile is {{ $value | humanizeDuration }}. See whether Berth is short of CPU,
        or the API server is slow to give it the pods' owners.

  # Not bind, which waits for the rest of a gang by design.
  - alert: BerthExtenderIsSlow
    expr: >-
      histogram_quantile(0.99,
        sum by (verb, le) (rate(berth_verb_duration_seconds_bucket{verb!="bind"}[5m]))) > 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: kube-scheduler waits over a second for {{ $labels.verb }}.
      description: It places one pod at a time, so all wait. See whether Berth is short of CPU.

  - alert: BerthPlannerIsSaturated
    expr: max(rate(berth_planning_step_seconds_sum[5m])) > 0.8
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The planner is busy {{ $value | humanizePercentage }} of the time.
      description: Admissions lag behind changes in the cluster. Give Berth a faster core.

  - alert: BerthStartsKeepFailing
    expr: >-
      sum by (queue) (increase(berth_withdrawals_total[30m])) > 5
      and sum by (queue) (increase(berth_withdrawals_total[30m]))
        > 0.5 * sum by (queue) (increase(berth_admissions_total[30m]))
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Most admissions in queue {{ $labels.queue }} are taken back.
      description: >-
        kube-scheduler will not place what Berth admits, often because of volumes or affinity.
        `berth status --pending` gives its message.

  - alert: BerthPodsAreStuckTerminating
    expr: max(berth_stuck_pods) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} deleted pods still take room and quota."
      description: "`berth status` lists them. Their nodes may be down."

  - alert: BerthWorkloadWaitsLong
    expr: max by (queue) (berth_oldest_wait_seconds) > 24 * 3600
    for: 15m
    labels: {severity: info}
    annotations:
      summary: A pod in queue {{ $labels.queue }} has waited {{ $value | humanizeDuration }}.
      description: "`berth status --pending` names it, and `berth explain` says what would help."

  - alert: BerthBudgetIsRunningOut
    expr: >-
      max by (kind, name, period, resource) (
        (berth_budget_spent_hours + berth_budget_committed_hours) / (berth_budget_limit_hours > 0)
      ) >= 0.8
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: >-
        The {{ $labels.kind }} {{ $labels.name }} has spent or committed
        {{ $value | humanizePercentage }} of this {{ $labels.period }}'s {{ $labels.resource }}-hours.
      description: >-
        Once the budget is spent, new work waits for the next period. `berth usage --by user` shows
        who has used it.

  - alert: BerthAccountsAreNotStored
    expr: max(berth_accounts_age_seconds) > 600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Usage and history have not been stored for {{ $value | humanizeDuration }}.
      description: A restart would lose some of them. Berth's log says why they are not stored.
