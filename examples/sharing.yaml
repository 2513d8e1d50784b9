# Two teams that lend each other idle GPUs and take them back, and a pool that grows on demand.
resource_flavors:
- name: owned
  selector: [{key: agentpool, operator: not_in, values: [burst]}]
- name: burst
  selector: [{key: agentpool, operator: in, values: [burst]}]
  autoscaling: {node_selector: {agentpool: burst}, timeout_seconds: 900}

resource_queues:
- name: training
  cohort_name: lab
  preemption:
    within_resource_queue: lower_priority
    reclaim_within_cohort: any
    min_runtime_seconds: 0
  resource_groups:
  - covered_resources: [gpu]
    flavors:
    - {name: owned, resources: [{name: gpu, nominal_quota: 24, lending_limit: 16}]}
- name: inference
  cohort_name: lab
  preemption: {reclaim_within_cohort: any}
  resource_groups:
  - covered_resources: [gpu]
    flavors:
    - {name: owned, resources: [{name: gpu, nominal_quota: 8}]}
    - {name: burst, resources: [{name: gpu, nominal_quota: 16}]}

scheduling_rules:
- selector: [{key: team, operator: in, values: [research]}]
  resource_queue: training
- resource_queue: inference
