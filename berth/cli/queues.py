"""The `berth queue` commands, each of which sets a queue's `state` as a new version."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import typer

from berth.cli import common, questions
from berth.cli.common import Context, DryRun, Kubeconfig, Output, Timeout
from profiles.keys import Json
from profiles.refusal import quote

if TYPE_CHECKING:
    from extender.kube.client import Client

app = typer.Typer(help="Pause, drain or resume a queue.", no_args_is_help=True)

_COMMANDS = {
    "pause": ("paused", "Admit nothing new. What runs goes on."),
    "drain": (
        "draining",
        "Admit nothing new, and queue running work again, with its original age.",
    ),
    "resume": ("open", "Admit work again."),
}


def _command(state: str) -> Callable[..., None]:
    def set_state(
        queue: str,
        dry_run: DryRun = False,
        timeout: Timeout = 60,
        output: Output = None,
        kubeconfig: Kubeconfig = None,
        context: Context = None,
    ) -> None:
        from berth.config import apply, preview

        async def run(client: "Client") -> Json:
            active = await apply.get(client)
            if active.queue_states.get(queue) == state:
                return {"version": None}
            if dry_run:
                amended = apply.with_state(active, queue, state)
                return {"version": None} | await preview.effects(client, amended)
            return {"version": await apply.set_state(client, queue, state, timeout)}

        result = common.cluster(kubeconfig, context).run(run)
        if output:
            common.show({"queue": queue, "state": state} | result, output)
        elif result["version"]:
            print(f"Queue {quote(queue)} is {state} (version {result['version']}).")
        elif "victims" in result:
            print("\n".join(map(common.printable, questions.effect_lines(result))))
            print("Dry run: nothing was changed.")
        else:
            print(f"Queue {quote(queue)} is {state} already.")

    return set_state


for _name, (_state, _summary) in _COMMANDS.items():
    app.command(_name, help=_summary)(_command(_state))
