# A company of two departments and four teams, on 32 GPUs.
resource_flavors:
- name: gpus

fair_sharing: {half_life: 7d, preemption: true}

cohorts:
# The company's own 8 GPUs go to the departments by weight, as does any quota that lies idle.
- name: company
  resource_groups:
  - covered_resources: [gpu]
    flavors: [{name: gpus, resources: [{name: gpu, nominal_quota: 8}]}]
- name: research
  parent: company
  weight: 2
  budget: {gpu_hours: 15000, period: month}
  resource_groups:
  - covered_resources: [gpu]
    flavors: [{name: gpus, resources: [{name: gpu, nominal_quota: 16}]}]
- {name: product, parent: company}

resource_queues:
# The research teams own nothing, and divide their department's GPUs three to one.
- name: vision
  cohort_name: research
  weight: 3
  user_limits: {gpu: 16}
  preemption: &reclaims {reclaim_within_cohort: any, min_runtime_seconds: 600}
  resource_groups: &borrows
  - covered_resources: [gpu]
    flavors: [{name: gpus, resources: [{name: gpu, nominal_quota: 0}]}]
- {name: language, cohort_name: research, preemption: *reclaims, resource_groups: *borrows}
- name: serving
  cohort_name: product
  preemption: {reclaim_within_cohort: any}
  resource_groups:
  - covered_resources: [gpu]
    flavors: [{name: gpus, resources: [{name: gpu, nominal_quota: 8, lending_limit: 4}]}]
- name: notebooks
  cohort_name: product
  user_limits: {gpu: 2}
  budget: {gpu_hours: 500, period: week}
  preemption: *reclaims
  resource_groups: *borrows

scheduling_rules:
- {selector: [{key: namespace, operator: in, values: [vision]}], resource_queue: vision}
- {selector: [{key: namespace, operator: in, values: [language]}], resource_queue: language}
- {selector: [{key: namespace, operator: in, values: [serving]}], resource_queue: serving}
# A hub creates every notebook, and labels it with the person's name.
- {resource_queue: notebooks, user_label: hub.jupyter.org/username}
