"""The planner's state. Room and quota change hands only here, and always together."""

from extender.planner import quota
from extender.planner.admission import Admission
from extender.planner.decisions import Decision
from extender.planner.fleet import Fleet
from extender.planner.line import Line
from extender.planner.workload import Member, Workload, WorkloadKey
from profiles.policy import Policy


class Books:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.fleet = Fleet()
        self.ledger = quota.Ledger()
        self.line = Line()
        self.members: dict[str, Member] = {}
        self.workloads: dict[WorkloadKey, Workload] = {}
        self.to_review: dict[Workload, None] = {}
        self.retrying: dict[Workload, None] = {}
        self.decisions: list[Decision] = []

    def seat(self, member: Member, node: str, admission: Admission | None) -> None:
        """Gives a pod its room and its charges, in place of any that it had."""
        before = (
            member.room,
            member.room and member.room.occupants[member.pod.uid],
            member.charges,
        )
        self._vacate(member)
        pod = member.pod
        member.room, member.admission = self.fleet.room(node), admission
        self.fleet.enter(member.room, pod.uid, pod.shape)
        queue = self.policy.queues.get((admission.queue if admission else None) or pod.queue or "")
        if queue and member.workload:
            member.charges = quota.charges_of(
                queue, pod.shape.requests, admission, member.room.node
            )
            self.ledger.add(member.charges)
        if before[0] and before != (member.room, pod.shape, member.charges):
            self.line.wake()

    def reseat(self, member: Member) -> None:
        if member.room:
            self.seat(member, member.room.name, member.admission)

    def unseat(self, member: Member) -> None:
        if member.room:
            self._vacate(member)
            self.line.wake()

    def review(self, workload: Workload | None) -> None:
        if workload:
            self.to_review[workload] = None

    def _vacate(self, member: Member) -> None:
        if member.room:
            self.fleet.leave(member.room, member.pod.uid)
        self.ledger.remove(member.charges)
        member.room, member.admission, member.charges = None, None, ()
