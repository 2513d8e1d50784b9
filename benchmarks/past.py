"""The accounts of a cluster that has been busy for long: as much history and usage as is kept."""

import time
import uuid

from extender.accounting import formats
from extender.accounting.recorder import Checkpoint, Recorder
from extender.accounting.runs import SUCCEEDED, Run
from extender.accounting.usage import RowKey
from extender.kube.client import Client
from extender.planner.slicing import at_once
from extender.writers.account_store import AccountStore
from extender.writers.accounts import MAX_RUNS, USAGE_DAYS
from profiles import times
from profiles.policy import Policy

USERS = 5000
_USERS_A_DAY = 1000
_RUNS_TO_A_PAGE = 500


def user(number: int) -> str:
    return f"user-{number % USERS}@example.com"


async def store(client: Client, policy: Policy) -> None:
    """Stores the accounts as a leader would have left them, for the queue `main`."""
    accounts, now = AccountStore(client), time.time()
    today, hours = times.day_of(now), {"gpu": [24.0, 0, 0], "cpu": [24.0, 0, 0]}
    for day in range(today - USAGE_DAYS, today):
        users = (user(day * _USERS_A_DAY + n) for n in range(_USERS_A_DAY))
        rows = {RowKey(day, "main", each, "default", "gpus"): hours for each in users}
        accounts.add("usage", day * times.DAY, len(rows), at_once(formats.pack_usage(rows)))
    for first in range(0, MAX_RUNS, _RUNS_TO_A_PAGE):
        ended = now - (MAX_RUNS - first) * 10
        runs = [_run(first + n, ended) for n in range(_RUNS_TO_A_PAGE)]
        accounts.add("history", ended, len(runs), at_once(formats.pack_runs(runs)))
    idle = formats.pack_open_runs(Recorder(policy, Checkpoint(now)))
    await accounts.commit(now, {"usage": at_once(formats.pack_usage({})), "runs": at_once(idle)})


def _run(number: int, ended: float) -> Run:
    uid, name, began = str(uuid.uuid4()), f"past-{number}", ended - 3600
    names = f"Job/{name}", f"Pod/{name}-0"
    run = Run(uid, "default", name, uid, None, names, "main", user(number), began, began, ended)
    run.outcome, run.counts = SUCCEEDED, {SUCCEEDED: 1}
    return run
