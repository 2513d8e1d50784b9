# Fills GPU nodes one at a time, so that whole nodes stay free for large pods and for scale-down.
schedulerName: gpu-binpack
plugins:
  score:
    enabled:
    # Above ImageLocality's 1: a cached image should not open another node.
    - {name: NodeResourcesFit, weight: 5}
    disabled:
    # Both reward an emptier node.
    - name: NodeResourcesBalancedAllocation
    - name: PodTopologySpread
pluginConfig:
- name: NodeResourcesFit
  args:
    scoringStrategy:
      type: MostAllocated
      resources:
      # One GPU of eight (10 x 1/8) outweighs all of a node's CPU (1), which only breaks ties.
      - {name: nvidia.com/gpu, weight: 10}
      - {name: amd.com/gpu, weight: 10}
      - {name: cpu, weight: 1}
