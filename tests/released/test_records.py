"""What release 21079bd stored opens whole, and is written back with the same keys and values.

No command does this without a cluster, so these tests alone import the code that reads records.
"""

import json

import pytest

import berth
from berth.config import versions
from berth.lease import Holder
from berth.tls import keyring
from extender.planner.model.records import Admission, Claim, Suspension
from tests.support.released import left, lost, notes, recorded, stored

DECODERS = {
    "berth.dev/admission": Admission.decode,
    "berth.dev/claim": Claim.decode,
    "berth.dev/suspended": Suspension.decode,
}
RECORDS = [
    *(
        pytest.param(key, text, id=f"{key} on {name}")
        for key in DECODERS
        for name, text in notes(recorded("cluster"), key).items()
    ),
    pytest.param("berth.dev/admission", recorded("before")["unqueued_admission"], id="no queue"),
]


class Receiver:
    """In place of the API server's client. It keeps the object that it is asked to create."""

    async def post(self, path, body):
        self.path, self.body = path, body


@pytest.mark.parametrize(("key", "text"), RECORDS)
def test_a_record_survives_decoding_and_encoding(key, text):
    record = DECODERS[key](text)

    assert record is not None
    assert json.loads(text).items() <= json.loads(record.encode()).items()


@pytest.mark.parametrize("config_map", left("ConfigMap"), ids=lambda each: each["metadata"]["name"])
async def test_a_configuration_version_survives_reading_and_storing(config_map):
    record, receiver = stored(config_map), Receiver()

    version = versions.read(config_map)
    await versions.store(receiver, version)

    assert version.config.to_dict() == record["config"]
    assert record.items() <= stored(receiver.body).items()
    assert receiver.path == "/api/v1/namespaces/berth-system/configmaps"
    assert receiver.body["immutable"] is True
    metadata = {key: config_map["metadata"][key] for key in ("name", "labels")}
    assert lost(metadata, receiver.body["metadata"], values=True) == []


def test_the_resource_reads_as_the_version_that_it_gave():
    [resource], [active] = left("SchedulerConfiguration"), left("ConfigMap", "berth-config-3")

    assert berth.SchedulerConfig.from_dict(resource).to_dict() == stored(active)["config"]


async def test_the_keyring_survives_reading_and_storing():
    [secret], receiver = left("Secret"), Receiver()

    opened = keyring.read(secret)
    assert opened is not None
    await keyring.store(receiver, opened, None)

    assert receiver.path == "/api/v1/namespaces/berth-system/secrets"
    assert receiver.body["metadata"]["name"] == secret["metadata"]["name"]
    assert secret["data"].items() <= receiver.body["data"].items()


def test_the_annotations_of_the_lease_survive_reading_and_writing():
    lease = recorded("lease")

    assert lease["metadata"]["annotations"].items() <= Holder.of(lease).annotations().items()
