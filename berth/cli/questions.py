"""The commands `berth explain` and `berth check`."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote as in_url

import typer

from berth import outcomes, paths
from berth.cli import checked_files, common
from berth.cli.common import Context, Kubeconfig, Namespace, Output
from berth.errors import BerthError
from profiles.keys import Json
from profiles.refusal import quote

if TYPE_CHECKING:
    from extender.kube.client import Client

_MAX_NODES = 8
_CUT_SHORT = "Berth ran out of time to try changes, so a smaller one or another may also work"
_VERDICTS = {
    "never": "cannot start until something is changed",
    "not_now": "is waiting",
    "starting": "is admitted, and kube-scheduler is placing it",
    "running": "is running",
}


def explain(
    name: Annotated[str, typer.Argument(help="A pod, a gang, or an owner such as job/train.")],
    namespace: Namespace = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a workload waits, and what would let it start."""
    from berth import records

    async def ask(client: "Client") -> Json:
        where = namespace or common.own_namespace(kubeconfig, context)
        return await records.ask(client, "explain", {"namespace": where, "name": name})

    answer = common.cluster(kubeconfig, context).run(ask)
    if output:
        common.show(answer, output)
        return
    for index, workload in enumerate(answer["workloads"]):
        is_sick = workload.get("reason_code") == "NotReady"
        verdict = "cannot start its containers" if is_sick else _VERDICTS[workload["verdict"]]
        _print(*[""] * bool(index), _headline(workload, verdict))
        _print(*_details(workload))
    if refused := answer.get("refused"):
        which = f"a pod of {refused['owner']}, at {refused['at']}"
        _print(f"  {'Refused:':<11}{which}: {refused['message']}")
    for run in answer.get("history", ()):
        _print(f"  {'Earlier:':<11}{outcomes.in_words(run)}")
    if answer["more"]:
        _print("", f"It has {answer['more']} more workloads. `berth status` lists them.")


def check(
    files: Annotated[
        list[str],
        typer.Option("--file", "--filename", "-f", metavar="FILE", help="A manifest; - is stdin."),
    ],
    namespace: Namespace = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say whether a workload would start now, where, and at whose cost. It creates nothing."""
    from berth import records
    from berth.api import checked_tolerations

    manifests = checked_files.workloads_in(files)
    named = {each["metadata"].get("namespace") for each in manifests} | {namespace}
    if len(named := named - {None}) > 1:
        raise BerthError(f"the namespaces {', '.join(sorted(map(quote, named)))} differ. Give one.")

    async def ask(client: "Client") -> Json:
        where = next(iter(named), None) or common.own_namespace(kubeconfig, context)
        user = (await client.post(paths.WHO_AM_I, {}))["status"]["userInfo"]["username"]
        question = {"namespace": where, "manifests": manifests, "user": user}
        answer = await records.ask(client, "check", question)
        is_kept_out = answer["verdict"] in ("wait", "preempt") and answer["workloads"]
        if is_kept_out and await _tolerates_what_it_requests(client, where, manifests):
            marked = [each | {checked_tolerations.MARK: True} for each in manifests]
            return await records.ask(client, "check", question | {"manifests": marked})
        return answer

    answer = common.cluster(kubeconfig, context).run(ask)
    if output:
        common.show(answer, output)
    elif answer["verdict"] == "refuse":
        _print(f"It would be refused: {answer['reason']}")
    elif answer["verdict"] == "unmanaged":
        _print(f"Berth would leave it to kube-scheduler: {answer['reason']}.")
    elif not answer["workloads"]:
        _print(f"It would wait: {answer['reason']}")
    else:
        _print(*_outcomes(answer))


async def _tolerates_what_it_requests(
    client: "Client", namespace: str, manifests: list[Json]
) -> bool:
    """Whether the API server is seen to give pods a toleration for each extended resource."""
    from berth.api import checked_tolerations
    from extender.kube.client import ApiError

    path = f"/api/v1/namespaces/{in_url(namespace, safe='')}/pods"
    try:
        made = await client.post(path, checked_tolerations.probe(manifests), {"dryRun": "All"})
    except ApiError:
        return False
    return checked_tolerations.is_on(made)


def _outcomes(answer: Json) -> Iterator[str]:
    for workload in answer["workloads"]:
        outcome, never = workload["outcome"], workload["verdict"] == "never"
        words = {"start": "start now", "preempt": "start after preempting", "wait": "wait"}[outcome]
        shown = workload if outcome == "wait" else _without_waiting(workload)
        words = "not start until something is changed" if never else words
        yield _headline(workload | {"obstacle": shown.get("obstacle")}, f"would {words}")
        yield from _details(shown)
    if answer["more"]:
        yield f"{answer['more']} more of its workloads would do as well or better."
    yield from victim_lines(answer["victims"])


def effect_lines(effects: Json) -> list[str]:
    """Returns lines that say what a configuration would do, for `berth config apply --dry-run`."""
    refused = (
        f"Would refuse {_name(each)} ({each['state']}) if it came again: {each['reason']}"
        for each in effects["refused"]
    )
    starts = (f"Would start {_name(each)}." for each in effects["starts"])
    limited = (
        f"Would keep back {_name(each)}: {each['reason']}" for each in effects.get("limited", ())
    )
    lines = [*starts, *victim_lines(effects["victims"]), *limited, *refused]
    lines += (line for each in effects.get("reservations", ()) for line in _reserved(each, effects))
    return lines or ["No workload would start, be preempted or be refused."]


def _reserved(reservation: Json, effects: Json) -> Iterator[str]:
    if reservation["state"] == "ended":
        return
    name, nodes = quote(reservation["name"]), reservation["nodes"]
    more = f" and {len(nodes) - _MAX_NODES} more" * (len(nodes) > _MAX_NODES)
    yield f"Reservation {name} would have {', '.join(nodes[:_MAX_NODES]) or 'no node'}{more}."
    victims = set(map(_name, effects["victims"]))
    for each in (each for each in reservation["in_the_way"] if _name(each) not in victims):
        if each["is_preempted"]:
            yield f"Would stop {_name(each)} at {reservation['start']}, unless it has ended."
        else:
            yield f"Would leave {_name(each)} on those nodes, as Berth did not start it."


def victim_lines(victims: list[Json]) -> Iterator[str]:
    for victim in victims:
        how = "by suspending its owner" if victim["suspended"] else "by eviction"
        pods = f"{victim['pods']} pod{'s' * (victim['pods'] > 1)}"
        yield f"Would preempt {_name(victim)}: {pods}, {how}."


def _headline(workload: Json, verdict: str) -> str:
    obstacle = (workload.get("obstacle") or "").removesuffix(".")
    return f"{_name(workload)} {verdict}{': ' * bool(obstacle)}{obstacle}."


def _without_waiting(workload: Json) -> Json:
    kept = ("queue", "rule", "profile", "priority", "priority_origin", "flavors", "domain")
    more = ("user", "user_limits", "tree", "stopped_by")
    return {key: workload[key] for key in (*kept, *more) if key in workload}


def _details(workload: Json) -> Iterator[str]:
    get, rule = workload.get, workload.get("rule")
    matched = (
        rule and f"rule {rule['number']} ({' and '.join(rule['selector']) or 'takes every pod'})"
    )
    matched = matched or (get("moved_by") and f"a move that {get('moved_by')} made")
    stop = get("stopped_by")
    ahead, more = get("ahead") or [], (get("position") or 1) - 1 - len(get("ahead") or ())
    remedies, objection = get("remedies") or [], get("scheduler_message") or ""
    rows = [
        ("Reason", "obstacle" not in workload and get("reason")),
        *(
            ("Also", f"on flavor {each['flavor']}: {text}" if each["flavor"] else text)
            for each in get("shortages", ())
            for text in each["short"]
            if not all(part in get("obstacle", "") for part in text.split("; "))
        ),
        ("Scheduler", objection not in (get("reason") or "") and objection),
        ("Queue", get("queue") and (f"{get('queue')}, by {matched}" if matched else get("queue"))),
        ("Priority", get("priority_origin") and f"{get('priority')}: {get('priority_origin')}"),
        *_standings(workload),
        ("Pods", get("pods") and f"{get('bound')} of {get('pods')} bound"),
        ("Flavor", ", ".join(get("flavors", ()))),
        ("Domain", ", ".join(f"{key}={value}" for key, value in get("domain", {}).items())),
        (
            "Ahead",
            get("position")
            and (", ".join(ahead) + f" and {more} more" * bool(more) or "nobody in its queue"),
        ),
        ("Held for", ", ".join(get("held_for", ()))),
        ("Start", _start(workload)),
        ("Stops", stop and f"at {stop['at']}, for reservation {quote(stop['reservation'])}"),
        *(("To start" if index == 0 else "Or", remedy) for index, remedy in enumerate(remedies)),
        ("Note", get("remedies_cut_short") and _CUT_SHORT),
    ]
    return (f"  {label + ':':<11}{value}" for label, value in rows if value)


def _standings(workload: Json) -> Iterator[tuple[str, object]]:
    """Yields the rows on the workload's user, and on the shares and budgets above it."""
    limits = workload.get("user_limits", {}).items()
    facts = [f"has {each['used']} of {each['limit']} {name}" for name, each in limits]
    facts += ["takes turns with the queue's other users"] * bool(workload.get("takes_turns"))
    yield "User", workload.get("user") and ", ".join([workload["user"], *facts])
    tree = workload.get("tree", [])
    for each, above in itertools.pairwise(tree):
        weight = f"weight {each['weight']:g}"
        if each["effective_weight"] != each["weight"]:
            weight += f" ({each['effective_weight']:g} after past use)"
        share = f"borrows {each['share']:.0%} of what {above['name']} can lend"
        yield "Share", f"{each['kind']} {each['name']}, of {weight}, {share}"
    for each in (each for each in tree if each["budget"]):
        for name, hours in each["budget"]["hours"].items():
            spent = f"{hours['spent']:,.2f} of {hours['limit']:,} {name}-hours"
            yield (
                "Budget",
                f"{each['kind']} {each['name']} has spent {spent} this {each['budget']['period']}",
            )


def _start(workload: Json) -> str | None:
    if not (at := workload.get("estimated_start")):
        return workload.get("no_estimate") and f"no estimate: {workload['no_estimate']}"
    minutes = max(round((datetime.fromisoformat(at) - datetime.now(UTC)).total_seconds() / 60), 0)
    return f"by {at}, in {f'{minutes // 60} h ' * (minutes >= 60)}{minutes % 60} min"


def _name(workload: Json) -> str:
    return f"{workload['namespace']}/{workload['name']}".removeprefix("/")


def _print(*lines: str) -> None:
    for line in lines:
        print(common.printable(line))
