"""Gives a job its queue, priority, profile and pods under a configuration, as the webhook would."""

from functools import lru_cache

from berth.simulate.jobs import Comeback, Job
from extender.planner.model.objects import Pod, Scope, Shape
from profiles import priority, resources, routing
from profiles.counting import Counted, Counting
from profiles.policy import Policy
from profiles.refusal import Refusal, quote
from profiles.resources import QuotaResource
from profiles.workloads import users
from profiles.workloads.controls import Change, Control
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import GangSpec
from profiles.workloads.submission import OwnerRef


def pods_of(policy: Policy, job: Job, uid: str) -> list[Pod]:
    """Returns a job's pods, with no UIDs of their own yet. Raises `Refusal` as the webhook does."""
    submission = job.submission
    if named := next((name for name in job.queues if name in policy.queues), None):
        routing.check_move(policy, named)
        submission = submission._replace(changes={Control.QUEUE: Change(named, "", 0)})
    rule = routing.rule_for(policy, submission)
    if rule and rule.queue.hands_off:
        raise Refusal(f"queue {quote(rule.queue.name)} hands its pods to Kueue or KAI")
    queue, profile = (
        rule.queue.name if rule else None,
        routing.profile_for(policy, submission, rule),
    )
    given = priority.of(policy, submission, rule, job.own_class)
    value = given.value if given else job.own_class.value if job.own_class else 0
    owner = None if job.comeback is Comeback.NONE else OwnerRef("batch/v1", "Job", job.name, uid)
    topology = job.topology or policy.gang_defaults(profile).topology
    gang = Gang(job.name, GangSpec(job.gang_size), topology, owner=uid) if job.gang_size else None
    pods = []
    for size, shape, abstains in job.pod_sets:
        pod = Pod(
            uid,
            submission.namespace,
            job.name,
            _counted(shape, policy.counting, policy.own_names.get(queue or "", frozenset())),
            job.submitted,
            value,
            value,
            job.preempts,
            grace=job.grace,
            active_deadline=job.active_deadline,
            max_runtime=job.limit,
            scope=Scope.MANAGED,
            queue=queue,
            user=users.of_pod(submission, rule.user_label if rule else None),
            profile=profile,
            workload_type=submission.workload_type,
            gang=gang._replace(abstains=True) if gang and abstains else gang,
            parent=owner,
            suspendable=owner if job.comeback is Comeback.REQUEUED else None,
        )
        pods += [pod] * size
    return pods


@lru_cache(maxsize=4096)
def gpus_of(shape: Shape, counting: Counting) -> float:
    """Returns the GPUs that a pod of this shape is, with MIG slices and shares as fractions."""
    parts = QuotaResource.named(resources.GPU).read(_counted(shape, counting, frozenset()).charged)
    return parts / resources.GPU_PARTS


@lru_cache(maxsize=4096)
def _counted(shape: Shape, counting: Counting, own_names: frozenset[str]) -> Shape:
    if shape.charged_as is not None:
        return shape
    charged = counting.charged((Counted(*each) for each in shape.requests), own_names)
    return shape if charged == shape.requests else shape._replace(charged_as=charged)
