"""The commands with no cluster."""

import json

import pytest
import yaml

from berth.sandbox.processes import free_ports
from tests.support.build import one_queue
from tests.support.commands import berth

VALID = yaml.safe_dump(one_queue(gpu=1))


async def test_validate_and_render_read_standard_input():
    validated = await berth("config", "validate", "-f", "-", stdin=VALID.encode("utf-16"))
    url = "http://127.0.0.1:8888"
    rendered = await berth(
        "config", "render", "-f", "-", "--extender-url", url, stdin=VALID.encode()
    )

    assert validated == (0, "Valid: 1 flavor, 1 queue, 1 rule, 0 profiles.\n", "")
    file = yaml.safe_load(rendered.out)
    assert file["kind"] == "KubeSchedulerConfiguration"
    assert [extender["urlPrefix"] for extender in file["extenders"]] == [url, url]


async def test_the_schema_is_json():
    assert "ResourceQueue" in json.loads((await berth("config", "schema")).out)["$defs"]


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("config validate -f missing.yaml", "error: missing.yaml: No such file or directory"),
        ("config validate -f .", "error: bad.yaml:1: resource_qeues: unknown key. Did you"),
        ("config merge -f good.yaml -f bad.yaml", "error: bad.yaml:1: resource_qeues: unknown"),
        ("config validate -f bad.yaml", "error: bad.yaml:1: resource_qeues: unknown key. Did you"),
        ("config render -f good.yaml --extender-url 8888", "is not a URL such as"),
        (
            "config apply -f good.yaml --kubeconfig missing",
            "error: cannot find a cluster in missing",
        ),
        ("config list --kubeconfig bad.yaml", "error: cannot find a cluster in bad.yaml"),
        ("status --kubeconfig dead --context other", "error: cannot find a cluster"),
        ("status --kubeconfig dead", "error: no answer from the cluster at https://127.0.0.1"),
        (
            "serve --standalone --kubeconfig dead --http-port 0 --webhook-port 0 --extender-port 0",
            "no answer",
        ),
        ("sandbox --nodes rack=2", "Did you mean 'racks'?"),
        ("sandbox --nodes gpus=many", "gpus must be a whole number"),
        ("sandbox --nodes memory=1GB", "'1GB' is not a quantity"),
    ],
)
async def test_a_mistake_gets_one_line_on_stderr(tmp_path, command, told):
    (tmp_path / "good.yaml").write_text(VALID)
    (tmp_path / "bad.yaml").write_text("resource_qeues: []")
    dead = {
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{free_ports(1)[0]}"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "dead").write_text(json.dumps(dead))

    ran = await berth(*command.split(), cwd=tmp_path)

    assert (ran.status, ran.out) == (1, "")
    [line] = ran.err.splitlines()
    assert told in line


@pytest.mark.parametrize("version", ["1.29", "latest", "1.33; x"])
async def test_the_sandbox_refuses_a_version_of_kubernetes_that_it_cannot_run(version):
    ran = await berth("sandbox", "--kubernetes", version)

    assert (ran.status, "Use 1.30 or later" in ran.err) == (1, True)
