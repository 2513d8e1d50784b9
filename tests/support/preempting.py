"""Small worlds in which work may be preempted."""

from tests.support.build import HOSTNAME, PREEMPTS, cohort, one_queue, tree
from tests.support.world import World

LOWER = "lower_priority"


def preempting(nodes=1, **quotas):
    world = World(one_queue(preemption=PREEMPTS, **quotas))
    world.rack("r", nodes)
    return world


def sharing(*queues, nodes=4):
    world = World(cohort(*queues))
    world.rack("r", nodes)
    return world


def start(world, name, **more):
    """One after another, so that each is younger than the last."""
    world.pod(name, **more)
    world.run()
    world.wait(1)


def on(node):
    return {"nodeSelector": {HOSTNAME: node}}


def organisation(*nodes, gpus=16, **more):
    world = World(tree(*nodes, **more))
    world.node("n", gpus=gpus)
    return world


def fill(world, **counts):
    """Starts so many pods of one GPU in each queue, named after it."""
    for name, count in counts.items():
        world.several(name, count, gpu=1, queue=name)
        world.run()
