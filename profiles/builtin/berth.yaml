# kube-scheduler's default plugins and its default sample of nodes.
schedulerName: berth
