"""The commands that change live work: `priority`, `pause`, `resume` and `move`."""

from typing import TYPE_CHECKING, Annotated

import typer

from berth.cli import common, questions
from berth.cli.common import Context, DryRun, Kubeconfig, Namespace, Output
from profiles import keys
from profiles.keys import Json
from profiles.refusal import quote
from profiles.workloads.controls import Control

if TYPE_CHECKING:
    from extender.kube.client import Client

_Name = Annotated[str, typer.Argument(help="A pod, a gang, or an owner such as job/train.")]
_MAX_TOLD = 10


def priority(
    name: _Name,
    value: Annotated[int, typer.Argument(min=0, max=keys.MAX_PRIORITY, metavar="N")],
    namespace: Namespace = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Change a workload's priority, within what its rule allows. No pod is recreated."""
    done = _set(name, Control.PRIORITY, str(value), namespace, kubeconfig, context)
    _tell(done, output, f"Set the priority of {_objects(done)}.")


def pause(
    name: _Name,
    namespace: Namespace = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Keep a workload's waiting pods from being admitted. They keep their age."""
    done = _set(name, Control.PAUSED, "true", namespace, kubeconfig, context)
    _tell(done, output, f"Paused {_objects(done)}. Pods that already run go on.")


def resume(
    name: _Name,
    namespace: Namespace = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Let a paused workload be admitted again, at its original age."""
    done = _set(name, Control.PAUSED, "false", namespace, kubeconfig, context)
    _tell(done, output, f"Resumed {_objects(done)}.")


def move(
    name: _Name,
    queue: str,
    dry_run: DryRun = False,
    namespace: Namespace = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Put waiting work in another queue, whatever the rules say. This is for operators."""
    from berth import lease

    where = namespace or common.own_namespace(kubeconfig, context)

    async def ask(client: "Client") -> Json:
        leader = await lease.require_holder(client)
        question = {"namespace": where, "name": name, "queue": queue}
        return await leader.get("/api/move", question, timeout=120)

    effects = common.cluster(kubeconfig, context).run(ask)
    if not dry_run:
        done = _set(name, Control.QUEUE, queue, where, kubeconfig, context)
        _tell(done | effects, output, f"Moved {_objects(done)} to queue {quote(queue)}.")
        return
    words = {"start": "start now.", "preempt": "start after preempting.", "wait": "wait: "}
    workloads = effects["workloads"]
    lines = [
        f"{where}/{each['name']} would {words[each['outcome']]}{each['reason']}"
        for each in workloads[:_MAX_TOLD]
    ]
    lines += [f"And {len(workloads) - _MAX_TOLD} more."] * (len(workloads) > _MAX_TOLD)
    lines += [*questions.victim_lines(effects["victims"]), "Dry run: nothing was moved."]
    _tell(effects, output, *lines)


def _set(
    name: str,
    control: Control,
    value: str,
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> Json:
    from berth import live_work

    where = namespace or common.own_namespace(kubeconfig, context)
    cluster = common.cluster(kubeconfig, context)
    changed = cluster.run(lambda client: live_work.change(client, where, name, control, value))
    common.warn(list(map(common.printable, changed.warnings)))
    return {"namespace": where, "setting": control.word, "value": value, **changed._asdict()}


def _objects(done: Json) -> str:
    first, *others = done["objects"]
    return f"{first} and {len(others)} more" if others else str(first)


def _tell(data: Json, output: common.Format | None, *lines: str) -> None:
    if output:
        common.show(data, output)
    else:
        print("\n".join(map(common.printable, lines)))
