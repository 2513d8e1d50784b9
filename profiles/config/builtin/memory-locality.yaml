# For caches and databases: among the nodes that reach the pod's volumes, the most free memory.
schedulerName: memory-locality
plugins:
  multiPoint:
    enabled:
    # On by default too. They are named because this profile depends on them.
    - name: VolumeBinding
    - name: VolumeZone
  score:
    enabled:
    # Above ImageLocality's 1 and the default spreading's 2.
    - {name: NodeResourcesFit, weight: 3}
    disabled:
    # It would mark a node down for having much more memory free than CPU.
    - name: NodeResourcesBalancedAllocation
pluginConfig:
- name: NodeResourcesFit
  args:
    scoringStrategy:
      type: LeastAllocated
      resources:
      # A fifth of a node's memory counts as much as all its CPU: short CPU slows a pod, short
      # memory kills it or empties its page cache.
      - {name: memory, weight: 5}
      - {name: cpu, weight: 1}
