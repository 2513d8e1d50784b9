resource_flavors:
- name: gpu
  selector: [{key: example.com/rack, operator: exists}]
- name: on-demand
  selector:
  - {key: market-type, operator: in, values: [ON_DEMAND]}
  - {key: example.com/rack, operator: does_not_exist}
resource_queues:
- name: web
  resource_groups:
  - covered_resources: [cpu]
    flavors: [{name: on-demand, resources: [{name: cpu, nominal_quota: 64}]}]
- name: research
  resource_groups:
  - covered_resources: [gpu]
    flavors: [{name: gpu, resources: [{name: gpu, nominal_quota: 40}]}]
scheduling_rules:
- selector:
  - {key: team, operator: in, values: [web]}
  - {key: tier, operator: in, values: [production]}
  resource_queue: web
  priority_policy: {default: 100, min: 50, on_violation: reject}
- selector: [{key: team, operator: in, values: [web]}]
  resource_queue: web
  priority_policy: {max: 49, on_violation: force_update}
- selector: [{key: team, operator: in, values: [research]}]
  resource_queue: research
