"""Which suspension records count on an owner. A record gives work its age, so it is guarded.

Many operators copy an owner's annotations to its children. So a record names its owner's UID, and
counts nowhere else. The admission policies guard exactly the records that count.
"""

import orjson

from profiles import keys
from profiles.keys import Json
from profiles.workloads.kinds import batch, job_set, kubeflow, ray
from profiles.workloads.kinds.adapter import Kind

UID_FIELD = '"uid"'
"""CEL reads no JSON, so the policies know a record that names an object by this text."""
WITHOUT_UID = (batch.JOB, job_set.JOB_SET, kubeflow.PYTORCH_JOB, ray.RAY_JOB)
"""The kinds on which a record with no UID counts too, as the first release wrote them."""


def naming(record: str, uid: str) -> str:
    return orjson.dumps(orjson.loads(record) | {"uid": uid}).decode()


def is_own(kind: Kind | None, metadata: Json) -> bool:
    text, uid = metadata["annotations"][keys.SUSPENDED], metadata.get("uid")
    return bool(uid and uid in text) or (UID_FIELD not in text and kind in WITHOUT_UID)
