"""The leader's watch of the chart's kube-scheduler, for a file that it rejects."""

import logging

from berth import paths
from berth.config import scheduler_file
from extender.kube.client import Client
from extender.kube.watch import Watch
from profiles.keys import Json

log = logging.getLogger(__name__)


class SchedulerPods:
    """The pods of Berth's kube-scheduler."""

    def __init__(self, client: Client) -> None:
        self._pods: dict[str, Json] = {}
        self.watch = Watch(client, paths.PODS, self._put, self._drop, params=scheduler_file.PODS)
        self.problem: str | None = None

    def _put(self, pod: Json) -> None:
        self._pods[pod["metadata"]["uid"]] = pod
        self._judge()

    def _drop(self, uid: str) -> None:
        self._pods.pop(uid, None)
        self._judge()

    def _judge(self) -> None:
        why, before = scheduler_file.why_rejected(self._pods.values()), self.problem
        self.problem = why and (
            f"kube-scheduler exits on its new file, so the latest profiles are not in effect: {why}"
        )
        if self.problem and self.problem != before:
            log.warning("kube-scheduler rejects its file", extra={"error": why})
