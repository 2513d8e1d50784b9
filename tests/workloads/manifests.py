"""The examples, and the pods and gangs that Berth reads from a manifest."""

import itertools
from dataclasses import replace
from pathlib import Path

import yaml

from profiles.topology import Topology
from profiles.workloads import expand, gangs, train_jobs
from profiles.workloads.kinds import BUILT_IN
from profiles.workloads.submission import Owner, OwnerRef, Submission

EXAMPLES = Path(__file__).parents[2] / "examples"


def documents(name):
    return list(yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()))


def example(name, notes=None, **spec):
    """The example's workload, with these annotations in place of its own, and more spec."""
    *runtimes, manifest = documents(name)
    manifest["spec"] |= spec
    if notes is not None:
        manifest["metadata"]["annotations"] = notes
    return manifest | {train_jobs.RUNTIME: runtimes[0]} if runtimes else manifest


def led_by_a_ready_leader(notes=None):
    """A LeaderWorkerSet of one group, whose two workers are created once their leader is ready."""
    manifest = example("leaderworkerset", notes, replicas=1, startupPolicy="LeaderReady")
    manifest["spec"]["leaderWorkerTemplate"]["size"] = 3
    return manifest


def pods_of(manifest, kinds=BUILT_IN):
    made = expand.pods_of(manifest, (f"uid-{n}" for n in itertools.count()), kinds)
    return [
        Submission.read("ns", pod)._replace(owners=owners, in_managed_namespace=True)
        for pod, owners in made
    ]


def gang_of(pod, **more):
    return gangs.gang_of(pod, Topology(), **more)


def gangs_of(manifest, kinds=BUILT_IN):
    return [gang_of(pod) for pod in pods_of(manifest, kinds)]


def under(pod, kind, notes=None, api_version="example.com/v1"):
    """The pod with one more owner outermost, of a kind that has no adapter."""
    ref = OwnerRef(api_version, kind, "outer", "uid-outer")
    return pod._replace(
        owners=(*pod.owners, Owner.read(ref, {"metadata": {"annotations": notes or {}}}))
    )


def with_live(pod, kind, raw):
    """The pod with its owner of this kind read again, as after a change."""
    owners = (
        replace(owner, owner_spec=owner.kind.owner_spec(raw)) if owner.ref.kind == kind else owner
        for owner in pod.owners
    )
    return pod._replace(owners=tuple(owners))


def annotate(template, notes):
    template.setdefault("metadata", {}).setdefault("annotations", {}).update(notes)
