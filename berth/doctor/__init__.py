"""`berth doctor`: checks an installation from end to end, with the caller's own credentials."""

from collections.abc import AsyncIterator

from berth.doctor import scheduler, server, settings
from berth.doctor.findings import Finding, Verdict
from berth.errors import BerthError
from extender.kube.client import ApiError, Client


async def examine(client: Client, timeout: float) -> AsyncIterator[Finding]:
    """Yields a finding for each check, in the order in which the parts depend on each other."""
    installed = await server.installation(client)
    yield installed
    if installed.verdict is Verdict.FAILED:
        return
    checks = {
        "leader": server.leader,
        "webhook": server.webhook,
        "versions": settings.versions,
        "kube-scheduler": scheduler.pods,
        "extender": lambda client: scheduler.calls_the_extender(client, timeout),
        "flavors": settings.flavors,
        "namespaces": settings.namespaces,
    }
    for name, check in checks.items():
        try:
            yield (await check(client))._replace(check=name)
        except (ApiError, BerthError) as error:
            is_denied = getattr(error, "status", 0) == 403
            fix = "Run this as a cluster administrator." if is_denied else ""
            yield Finding(Verdict.SKIPPED, str(error), fix, name)
