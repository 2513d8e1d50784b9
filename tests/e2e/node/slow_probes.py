"""A Helm post-renderer that gives every probe ten times as long, for an emulated processor."""

import sys

import yaml

if __name__ == "__main__":
    documents = list(filter(None, yaml.safe_load_all(sys.stdin)))
    for deployment in (each for each in documents if each["kind"] == "Deployment"):
        for container in deployment["spec"]["template"]["spec"]["containers"]:
            for probe in (value for key, value in container.items() if key.endswith("Probe")):
                probe["timeoutSeconds"] = 10 * probe.get("timeoutSeconds", 1)
                probe["failureThreshold"] = 10 * probe.get("failureThreshold", 3)
    yaml.safe_dump_all(documents, sys.stdout)
