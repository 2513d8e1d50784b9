"""The sandbox's cache folder, as a store of things that take long to build."""

import fcntl
import hashlib
import shutil
from pathlib import Path

from berth.sandbox import binaries


def built(name, inputs, build):
    """Returns the folder that `build(folder)` filled, and calls it only if `inputs` have changed.

    An input is a file, which counts by its content, or anything else, which counts by its text.
    """
    digest = hashlib.sha256()
    for each in inputs:
        content = each.read_bytes() if isinstance(each, Path) else str(each).encode()
        digest.update(hashlib.sha256(content).digest())
    versions = binaries.cache_folder() / "real-node" / name
    folder, unfinished = versions / digest.hexdigest()[:12], versions / "unfinished"
    versions.parent.mkdir(exist_ok=True)
    with versions.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            # Each is hundreds of megabytes, so only the latest is kept.
            shutil.rmtree(versions, ignore_errors=True)
            unfinished.mkdir(parents=True)
            build(unfinished)
            unfinished.rename(folder)
    return folder
