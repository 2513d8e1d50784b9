"""Runs real Spark against the sandbox, as its operator and its image would.

spark-submit creates the driver's pod, in cluster mode. The sandbox runs no container, so the driver
then runs as a local process, with the properties that spark-submit mounted in that pod. It creates
the executors' pods, in which nothing runs.
"""

import asyncio
import json
import shutil
import socket
from pathlib import Path

from berth.tls.certificates import LOOPBACK
from tests.e2e import clients
from tests.support.cluster import until

APPLICATION = Path(__file__).parent / "programs/spark_application.py"
_ON_LOOPBACK = {
    "spark.driver.host": LOOPBACK,
    "spark.driver.bindAddress": LOOPBACK,
    "spark.driver.port": 0,
    "spark.driver.blockManager.port": 0,
    "spark.ui.enabled": "false",
    # With this, it would look for the API server and its token as a pod does.
    "spark.kubernetes.submitInDriver": "false",
}


class Spark:
    """One test's applications. Their pods are NAME-driver and NAME-exec-NUMBER."""

    def __init__(self, cluster, folder):
        self._cluster, self._box, self._folder = cluster, cluster.box, folder
        self._names = []
        assert shutil.which("java"), "Spark needs Java 17 or later on PATH"
        # The JVM reads this in place of asking a name server.
        (folder / "hosts").write_text(f"{LOOPBACK} localhost {socket.gethostname()}\n")

    async def submit(self, name, settings, **metadata):
        """Runs spark-submit to its end. `metadata` is for the `driver` or `executor` template."""
        settings = {
            "spark.kubernetes.namespace": self._cluster.namespace,
            "spark.kubernetes.container.image": "spark",
            "spark.kubernetes.driver.pod.name": f"{name}-driver",
            "spark.kubernetes.executor.podNamePrefix": name,
            "spark.kubernetes.submission.waitAppCompletion": "false",
            **settings,
        }
        for role, given in metadata.items():
            file = self._folder / f"{name}-{role}.json"
            spec = {"containers": [{"name": f"spark-kubernetes-{role}"}]}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": given, "spec": spec}
            file.write_text(json.dumps(pod))
            settings[f"spark.kubernetes.{role}.podTemplateFile"] = file
        process = self._start(f"{name}-submit", settings, "--deploy-mode=cluster", f"--name={name}")
        await until(lambda: process.poll() is not None)
        assert await self._box.processes.stop(f"{name}-submit") == 0
        await until(lambda: self._cluster.pods(f"{name}-driver"))

    async def run_driver(self, name):
        """Waits until the driver's pod runs, and starts what its container would."""
        [pod] = await self._cluster.running(f"{name}-driver")
        files = await self._mounted_files(pod)
        properties = self._folder / f"{name}.properties"
        properties.write_text(files["spark.properties"])
        settings = dict(_ON_LOOPBACK)
        if template := files.get("podspec-configmap-key"):
            file = self._folder / f"{name}-mounted.yaml"
            file.write_text(template)
            settings["spark.kubernetes.executor.podTemplateFile"] = file
        flags = "--deploy-mode=client", f"--properties-file={properties}"
        self._start(f"{name}-driver", settings, *flags)

    async def delete_driver(self, name):
        """The garbage collector then deletes the executors, which its pod owns."""
        await self._box.processes.stop(f"{name}-driver")
        await self._cluster.delete(f"{name}-driver")

    def check_sockets(self, name):
        clients.check_sockets(self._box, f"{name}-driver")

    async def close(self):
        await asyncio.gather(*map(self._box.processes.stop, self._names))
        for name in dict.fromkeys(self._names):
            print(f"{name}:\n{clients.log(self._box, name)}")
            self._box.processes.log(name).unlink()

    async def _mounted_files(self, pod):
        files = {}
        for volume in (each for each in pod["spec"]["volumes"] if "configMap" in each):
            name = volume["configMap"]["name"]
            path = f"/api/v1/namespaces/{self._cluster.namespace}/configmaps/{name}"
            files |= (await self._cluster.client.get(path))["data"]
        return files

    def _start(self, name, settings, *flags):
        home = clients.package("pyspark")
        master = f"--master=k8s://{self._cluster.client.server}"
        conf = (f"--conf={key}={value}" for key, value in settings.items())
        options = [f"-Djdk.net.hosts.file={self._folder}/hosts", f"-Djava.io.tmpdir={self._folder}"]
        # These save CPU time in a JVM that lives for seconds.
        options += ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        clients.start(
            self._box,
            name,
            [home / "bin/spark-submit", master, *flags, *conf, f"local://{APPLICATION}"],
            SPARK_HOME=str(home),
            SPARK_LOCAL_IP=LOOPBACK,
            SPARK_LOCAL_DIRS=str(self._folder),
            PYSPARK_PYTHON=str(clients.PYTHON),
            JAVA_TOOL_OPTIONS=" ".join(options),
        )
        self._names.append(name)
        return self._box.processes.running[name]
