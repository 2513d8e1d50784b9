"""The commands for whoever runs Berth: `doctor`, `bypass` and `certs`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from berth import paths
from berth.cli import common
from berth.cli.common import Context, Kubeconfig, Output
from berth.errors import BerthError
from profiles import keys
from profiles.keys import Json

if TYPE_CHECKING:
    from extender.kube.client import Client

certs = typer.Typer(help="Replace the certificates that Berth made.", no_args_is_help=True)


class Switch(StrEnum):
    """The argument of `berth bypass`."""

    on = "on"
    off = "off"


def doctor(
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for kube-scheduler.")] = 30,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check an installation from end to end, and say what to change."""
    from berth.doctor import examine

    async def run(client: "Client") -> list[Json]:
        findings = []
        async for each in examine(client, timeout):
            findings.append(each._asdict() | {"verdict": each.verdict.value})
            if not output:
                print(
                    common.printable(f"{each.verdict:<9}{each.check}: {each.message}"), flush=True
                )
                print(common.printable(f"{'':<9}{each.fix}") + "\n" if each.fix else "", end="")
        return findings

    findings = common.cluster(kubeconfig, context).run(run)
    if output:
        common.show({"checks": findings}, output)
    if failed := [each["check"] for each in findings if each["verdict"] == "failed"]:
        raise BerthError(f"these checks failed: {', '.join(failed)}")


def bypass(
    switch: Annotated[Switch, typer.Argument(metavar="on|off")],
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds to wait for it.")] = 60,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Release gated pods and let all schedule unmetered, or end that. `on` needs no server."""
    from berth.bypass import turn_off, turn_on

    cluster = common.cluster(kubeconfig, context)
    if switch is Switch.off:
        cluster.run(lambda client: turn_off(client, timeout))
        data, told = {}, "Bypass is off. Pods that started meanwhile are charged to their queues."
    else:
        outcome = cluster.run(lambda client: turn_on(client, timeout))
        data = outcome._asdict()
        told = f"Bypass is on: no quota, priority or gang holds. Pods released: {outcome.released}."
        if not outcome.restarts_scheduler:
            file = f"the ConfigMap {keys.OWN_NAMESPACE}/{paths.SCHEDULER}"
            why = "a kube-scheduler that calls Berth places no pod while Berth is down"
            common.warn([f"{why}. If you run one yourself, restart it on the file in {file}."])
    if output:
        common.show({"bypass": switch.value, **data}, output)
    else:
        print(told)


@certs.command()
def rotate(kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Make a new authority and new certificates. The old ones are still trusted."""
    from berth.tls import keyring

    common.cluster(kubeconfig, context).run(lambda c: keyring.change(c, keyring.Keyring.rotated))
    print("Rotated. Once kube-scheduler has its new certificate, run `berth certs retire`.")


@certs.command()
def retire(kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Stop trusting every authority but the newest."""
    from berth.tls import keyring

    cluster = common.cluster(kubeconfig, context)
    cluster.run(lambda client: keyring.change(client, lambda ring, _: ring.retired()))
    print("Retired the former authorities.")
