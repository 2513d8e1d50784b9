"""The name of a pod, a gang or an owner, as people write it for kubectl."""

from typing import NamedTuple

_SHORT = {"po": "pod", "sts": "statefulset", "deploy": "deployment", "rs": "replicaset"}
_SHORT |= {"cj": "cronjob", "lws": "leaderworkerset", "pg": "podgroup"}
_SHORT |= {"vcjob": "job", "sparkapp": "sparkapplication"}


class Name(NamedTuple):
    """An object's name, with an optional kind."""

    kind: str
    """The kind in lower case, or empty for any kind."""
    name: str

    @classmethod
    def read(cls, text: str) -> "Name":
        """Parses a name such as `train`, `job/train` or `jobs.batch/train`."""
        kind, _, name = text.strip().rpartition("/")
        kind = kind.partition(".")[0].lower()
        return cls(_SHORT.get(kind, kind), name)

    def fits(self, kind: str, name: str) -> bool:
        return name == self.name != "" and self.kind in ("", kind.lower(), f"{kind.lower()}s")

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}" if self.kind else self.name
