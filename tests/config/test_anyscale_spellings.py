"""Code and commands written for Anyscale, with only the program's name changed."""

import sys

import berth
from berth.scheduler import models
from tests.support import commands as program
from tests.support import outputs
from tests.support.commands import run


def test_a_configuration_built_from_the_models_is_plain_data():
    quota = models.ResourceQuotaSpec(name="cpu", nominal_quota=64)
    group = models.ResourceGroup(
        covered_resources=["cpu"], flavors=[models.FlavorQuota(name="any", resources=[quota])]
    )
    preemption = models.PreemptionPolicy(
        within_resource_queue=models.PreemptionPolicyWithinResourceQueue.LOWER_PRIORITY,
        reclaim_within_cohort=models.PreemptionPolicyReclaimWithinCohort.ANY,
        borrow_within_cohort=models.PreemptionPolicyBorrowWithinCohort.NEVER,
    )
    rule = models.SchedulingRule(
        resource_queue="a",
        selector=[models.MatchExpression(key="k", operator=models.Operator.NOT_IN, values=["v"])],
        priority_policy=models.PriorityPolicy(on_violation=models.OnViolationAction.FORCE_UPDATE),
    )

    config = models.SchedulerConfig(
        resource_flavors=[models.ResourceFlavor(name="any")],
        resource_queues=[
            models.ResourceQueue(name="a", preemption=preemption, resource_groups=[group])
        ],
        scheduling_rules=[rule],
    )

    assert berth.SchedulerConfig.from_dict(config.to_dict()) == config
    assert repr(config.to_dict()["scheduling_rules"][0]["selector"]) == (
        "[{'key': 'k', 'operator': 'not_in', 'values': ['v']}]"
    )


async def test_the_models_are_reached_from_a_bare_import():
    script = "import berth; print(berth.scheduler.models.SchedulerConfig is berth.SchedulerConfig)"

    assert await run(sys.executable, "-c", script) == (0, "True\n", "")


def test_berth_scheduler_config_has_every_command_and_anyscales_flags():
    commands = outputs.command_line()
    ours = {name: flags for name, flags in commands.items() if name.startswith("berth config")}

    assert {name: commands[name.replace("berth", "berth scheduler")] for name in ours} == ours
    assert {"--yes", "-y"} <= ours["berth config apply"].keys()
    assert "--max-items" in ours["berth config list"]


async def test_config_file_is_another_name_for_f():
    ran = await program.berth("scheduler", "config", "validate", "--config-file", "-", stdin=b"{}")

    assert ran == (0, "Valid: 0 flavors, 0 queues, 0 rules, 0 profiles.\n", "")
