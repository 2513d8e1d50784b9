# kube-scheduler's default plugins.
schedulerName: berth
# Its smallest sample, 100 nodes, on up to 5,000. Each node in a sample goes to the extender and
# back twice, and Berth points kube-scheduler at an assumed pod's node if a sample misses it.
percentageOfNodesToScore: 2
