# Keeps the replicas of a Deployment, StatefulSet or Service even across zones.
schedulerName: zone-spread
pluginConfig:
- name: PodTopologySpread
  args:
    defaultingType: List
    defaultConstraints:
    # Hard, so that losing a zone takes at most one replica more than its share.
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}
    # Soft, so that a zone with few nodes still takes its share.
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
