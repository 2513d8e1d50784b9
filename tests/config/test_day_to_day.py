"""The keys for reservations, a queue's state and strategy, and a flavor's taints."""

from datetime import UTC, datetime

import pytest
import yaml

from profiles.config.problems import ConfigError
from profiles.config.references import MAX_RESERVATIONS
from profiles.config.scheduler_config import SchedulerConfig, load
from profiles.policy import Policy
from tests.support.build import config, flavor, one_queue, queue

EIGHT = datetime(2027, 1, 10, 8, tzinfo=UTC).timestamp()
WORK = {"name": "work", "start": "2027-01-10T08:00:00Z", "duration": "4h", "flavor": "any"}


def reserving(**changes):
    return one_queue() | {"reservations": [WORK | changes]}


def typed(start):
    text = f"reservations:\n- name: work\n  start: {start}\n  duration: 4h\n  nodes: 1\n"
    return load([("calendar.yaml", text)]).config


def stored(given):
    """As it is read, and as it comes back from the cluster and from `berth config get`."""
    printed = load([("printed", yaml.safe_dump(given.to_dict()))]).config
    return [Policy(each) for each in (given, SchedulerConfig.from_dict(given.dump()), printed)]


@pytest.mark.parametrize(
    "start",
    [
        "2027-01-10T08:00:00Z",
        '"2027-01-10T08:00:00Z"',
        "2027-01-10t08:00:00z",
        "2027-01-10 08:00:00Z",
        "2027-01-10T08:00Z",
        "2027-01-10T09:00:00+01:00",
        "2027-01-10 03:00:00 -05:00",
        "2027-01-10T13:30:00.000+05:30",
    ],
)
def test_a_time_with_a_zone_is_read_quoted_or_not(start):
    for policy in stored(typed(start)):
        work = policy.reservations["work"]
        assert (work.lead, work.start, work.end) == (EIGHT - 86_400, EIGHT, EIGHT + 14_400)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("2027-01-10T08:00:00", "has no time zone. End it with Z"),
        ("2027-01-10 08:00:00", "has no time zone"),
        ("2027-01-10", "has no time zone"),
        ("2027-01-10 08:00 CET", "is not a time such as 2027-01-10T08:00:00Z"),
        ("2027-02-30T08:00:00Z", "is not a time such as"),
        ("10/01/2027 08:00", "is not a time such as"),
        ("1799568000", "is not a time such as"),
        ("tomorrow", "is not a time such as"),
        ("9999-01-01T00:00:00Z", "is outside the years"),
    ],
)
def test_any_other_time_is_refused_with_its_line(start, message):
    with pytest.raises(ConfigError, match=f"calendar.yaml:3.*{message}"):
        typed(start)


def test_a_datetime_from_python_needs_a_zone_too():
    aware = SchedulerConfig.from_dict(reserving(start=datetime(2027, 1, 10, 8, tzinfo=UTC)))

    assert [each.reservations["work"].start for each in stored(aware)] == [EIGHT] * 3
    with pytest.raises(ConfigError, match="has no time zone"):
        SchedulerConfig.from_dict(reserving(start=datetime(2027, 1, 10, 8)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (reserving(flavor="ayn"), "there is no flavor 'ayn'"),
        (reserving(queues=["mian"]), "there is no queue 'mian'. Did you mean 'main'"),
        (reserving(queues="main"), "expected a list"),
        (reserving(flavor=None), "give a selector, a flavor or a number of nodes"),
        (reserving(duration=4), "Give it a unit"),
        (reserving(duration="0h"), "must be longer than 0"),
        (reserving(duration=None), "duration: required"),
        (reserving(lead="-1h"), "is not a duration"),
        (reserving(nodes=0), "greater than 0"),
        (reserving(nodes=["n1"]), "expected a whole number"),
        (reserving(end="2027-01-11T08:00:00Z"), "unknown key"),
        (one_queue() | {"reservations": [WORK, WORK]}, "reservation 'work' is given twice"),
        (config(queues=[queue("q", {}, state="pasued")]), "Did you mean 'paused'"),
        (config(queues=[queue("q", {}, queueing_strategy="fifo")]), "'fifo' is not allowed"),
        (
            config(queues=[queue("q", {}, flavor_fungibility={"when_can_borrow": "next"})]),
            "'next' is not allowed",
        ),
        (config([flavor("f", node_taints=[{"key": "a b"}])]), "is not a label's key"),
        (config([flavor("f", node_taints=[{"key": "a", "effect": "No"}])]), "'No' is not allowed"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(ConfigError, match=message):
        SchedulerConfig.from_dict(given)


def test_the_number_of_reservations_has_a_limit():
    def many(count):
        given = [WORK | {"name": f"r{number}"} for number in range(count)]
        return SchedulerConfig.from_dict(one_queue() | {"reservations": given})

    assert len(many(MAX_RESERVATIONS).reservations) == 100
    with pytest.raises(ConfigError, match=r"reservations\[100\]: is past the limit of 100"):
        many(MAX_RESERVATIONS + 1)


def test_either_spelling_reads_alike_and_survives_being_stored():
    text = """
    resourceFlavors: [{name: spot, nodeTaints: [{key: spot, value: true}]}]
    resourceQueues:
    - name: q
      state: draining
      queueingStrategy: strict_fifo
      flavorFungibility: {whenCanBorrow: try_next_flavor}
    reservations:
    - {name: all, start: 2027-01-10T08:00:00Z, duration: 1h30m, selector: [], lead: 0}
    - {name: some, start: 2027-01-10T08:00:00Z, duration: 2d, flavor: spot, nodes: 8, queues: [q]}
    """

    for policy in stored(load([("f", text)]).config):
        own, (everything, some) = policy.queues["q"], policy.reservations.values()
        assert (own.state, own.is_strict_fifo, own.tries_next_flavor) == ("draining", True, True)
        assert policy.flavors["spot"].taints == (("spot", "true", "NoSchedule"),)
        assert everything == ("all", EIGHT, EIGHT, EIGHT + 5400, (), None, None, frozenset())
        assert (some.flavor, some.size, some.queues) == (policy.flavors["spot"], 8, {"q"})
