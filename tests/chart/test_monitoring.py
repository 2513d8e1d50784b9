"""The chart's alert rules and dashboard."""

import json

import yaml

from tests.support import prometheus
from tests.support.installation import CHART, CHECKOUT, helm

RULES = yaml.safe_load(prometheus.ALERTS.read_text())
NAMES = [rule["alert"] for rule in RULES["groups"][0]["rules"]]


def steady(value):
    return [value for _ in prometheus.MINUTES]


def growing(step):
    return [step * minute for minute in prometheus.MINUTES]


def latencies(metric, label, *, slow):
    quick = steady(0) if slow else growing(60)
    buckets = {"1.0": quick, "2.5": growing(60), "+Inf": growing(60)}
    return {f'berth_{metric}_seconds_bucket{{{label},le="{le}"}}': v for le, v in buckets.items()}


HEALTHY = {
    'berth_leader{pod="a"}': steady(1),
    'berth_leader{pod="b"}': steady(0),
    "berth_bypassed": steady(0),
    "berth_accounts_age_seconds": steady(30),
    'berth_budget_limit_hours{name="q"}': steady(100),
    'berth_budget_spent_hours{name="q"}': steady(60),
    'berth_budget_committed_hours{name="q"}': steady(10),
    "berth_config_refused": steady(0),
    "berth_stuck_pods": [0] * 55 + [3] * 6,
    "berth_planning_step_seconds_sum": growing(30),
    'berth_oldest_wait_seconds{queue="q"}': growing(60),
    'berth_admissions_total{queue="q"}': growing(10),
    'berth_withdrawals_total{queue="q"}': growing(1),
    **latencies("webhook_duration", 'hook="pods"', slow=False),
    **latencies("verb_duration", 'verb="filter"', slow=False),
    **latencies("verb_duration", 'verb="bind"', slow=True),
}
TROUBLES = {
    "BerthHasNoLeader": {'berth_leader{pod="a"}': [1] * 50},
    "BerthBudgetIsRunningOut": {'berth_budget_committed_hours{name="q"}': steady(25)},
    "BerthAccountsAreNotStored": {"berth_accounts_age_seconds": growing(60)},
    "BerthIsBypassed": {"berth_bypassed": steady(1)},
    "BerthConfigurationRefused": {"berth_config_refused": steady(1)},
    "BerthWebhookIsSlow": latencies("webhook_duration", 'hook="pods"', slow=True),
    "BerthExtenderIsSlow": latencies("verb_duration", 'verb="filter"', slow=True),
    "BerthPlannerIsSaturated": {"berth_planning_step_seconds_sum": growing(55)},
    "BerthStartsKeepFailing": {'berth_withdrawals_total{queue="q"}': growing(8)},
    "BerthPodsAreStuckTerminating": {"berth_stuck_pods": steady(3)},
    "BerthWorkloadWaitsLong": {'berth_oldest_wait_seconds{queue="q"}': steady(90_000)},
}


async def test_each_alert_fires_for_its_own_trouble_and_for_no_other(tmp_path):
    async with prometheus.start(tmp_path) as server:
        for name in (None, *NAMES):
            await server.live_through(HEALTHY | (TROUBLES[name] if name else {}))

            firing = [
                rule["alert"]
                for rule in RULES["groups"][0]["rules"]
                if await server.holds(rule["expr"], int(rule["for"].removesuffix("m")))
            ]

            assert firing == ([name] if name else [])


async def test_the_chart_ships_the_rules_and_the_dashboard_only_when_asked(tmp_path):
    async def render(values):
        ran = await helm("template", "berth", CHART, values=values, home=tmp_path)
        assert ran.status == 0, ran.err
        objects = filter(None, yaml.safe_load_all(ran.out))
        return {(each["kind"], each["metadata"]["name"]): each for each in objects}

    asked = {"enabled": True, "labels": {"release": "prometheus"}}
    plain, full = (
        await render({}),
        await render({"prometheusRule": asked, "grafanaDashboard": asked}),
    )

    board, rules = (full[key] for key in sorted(full.keys() - plain.keys()))
    assert (rules["kind"], rules["spec"]) == ("PrometheusRule", RULES)
    assert json.loads(board["data"]["berth.json"]) == json.loads(prometheus.DASHBOARD.read_text())
    assert rules["metadata"]["labels"]["release"] == "prometheus"
    assert board["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_the_manual_has_every_alert():
    manual = (CHECKOUT / "docs/monitoring.md").read_text()

    assert [name for name in NAMES if f"`{name}`" not in manual] == []
