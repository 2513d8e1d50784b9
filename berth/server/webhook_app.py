"""The webhook port, which every replica serves."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from aiohttp import web

from berth.api.prerequisites import Prerequisites
from berth.server import config_admission, registration
from berth.server.access import Action
from berth.server.questions import Questions
from berth.server.replica import Replica
from extender.kube.client import ApiError
from profiles import keys
from profiles.policy import Policy
from profiles.workloads.submission import Owner, OwnerRef
from webhook import controls, creators, foresight, pods, review, sanitize
from webhook.patch import Patch


def application(replica: Replica) -> web.Application:
    configuration = partial(
        config_admission.review,
        single_scheduler=replica.options.single_scheduler,
        client=replica.client,
        active=lambda: replica.policy,
    )
    app = web.Application(client_max_size=review.MAX_BODY)
    app.middlewares.append(replica.metrics.time_webhook)
    app.router.add_post("/marks", review.handler(sanitize.strip))
    app.router.add_post(
        "/pods", review.handler(partial(pods.route, _Cluster(replica), is_reinvoked=True))
    )
    note_user = partial(_note_user, _Cluster(replica), Prerequisites(replica.client))
    app.router.add_post("/owners", review.handler(note_user))
    app.router.add_post("/controls", review.handler(partial(controls.record, _Cluster(replica))))
    app.router.add_post("/configuration", review.handler(configuration))
    app.router.add_post("/questions/{secret}", Questions(replica).handle)
    app.router.add_post("/probe", review.handler(registration.answer_probe))
    return app


class _Cluster:
    """The webhook's view of the cluster, answered from a replica's watches."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    async def policy(self) -> Policy:
        if (policy := self._replica.policy) is None:
            raise review.Unavailable("Berth is starting")
        return policy

    async def mode(self, namespace: str, *, fresh: bool) -> str | None:
        namespaces = self._replica.namespaces
        if not fresh and namespaces.watch.listed.is_set():
            return namespaces.mode(namespace)
        with _unavailable("the pod's namespace"):
            return await namespaces.current_mode(namespace)

    async def owners(self, namespace: str, ref: OwnerRef | None) -> tuple[Owner, ...]:
        owners = self._replica.leader.engine.informer.owners
        if policy := self._replica.policy:
            owners.use(policy.kinds)
        with _unavailable("the pod's owner"):
            return await owners.chain(namespace, ref)

    async def controls(self, request: review.Request, ref: OwnerRef) -> bool:
        with _unavailable("the creator's rights"):
            resource = await self._replica.leader.engine.informer.owners.resource(ref)
            if resource is None or not request.user:
                return False
            group = ref.api_version.rpartition("/")[0]
            for verb in ("update", "patch"):
                action = Action(verb, group, resource["name"], "status", request.namespace)
                if await self._replica.access.allows(request.user, request.groups, action):
                    return True
        return False

    def is_global_default(self, priority_class: str) -> bool:
        return priority_class in self._replica.priority_classes.global_defaults


async def _note_user(
    cluster: _Cluster, prerequisites: Prerequisites, request: review.Request
) -> review.Answer:
    try:
        answer = await creators.note(cluster, request)
        return await foresight.with_warning(cluster, prerequisites, request, answer)
    # Nothing may keep an owner from being created. Its pods then go by the owner above it.
    except review.Unavailable:
        patch = Patch(request.object)
        patch.remove("metadata", "annotations", keys.USER)
        return review.Answer(patch.operations)


@contextmanager
def _unavailable(what: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise review.Unavailable(f"Berth cannot read {what}: {error}") from None
