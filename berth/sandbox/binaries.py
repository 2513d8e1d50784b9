"""The installer that fetches the control plane's programs from conda-forge, once for each user."""

import asyncio
import fcntl
import hashlib
import os
import platform
import re
import shutil
import sys
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from berth.errors import BerthError
from profiles.refusal import quote

try:
    import platformdirs
    import rattler
    from rattler.exceptions import SolverError
except ImportError as missing:
    raise BerthError(
        f"the sandbox needs the package {missing.name}, which Berth's image leaves out. "
        "Install Berth with pip and run it from there."
    ) from None

OLDEST_MINOR = 30
"""The oldest Kubernetes that Berth runs on."""
_CONTROL_PLANE = resources.files(__package__).joinpath("control-plane.txt")


async def install(listed_in: Traversable = _CONTROL_PLANE, kubernetes: str | None = None) -> Path:
    """Installs the programs listed, one `name==version` to a line, and returns their folder.

    `kubernetes` takes the place of its listed version. With two parts, it means the latest patch.
    """
    pins, cache = listed_in.read_text().split(), cache_folder()
    if kubernetes is not None:
        wanted = _version_spec(kubernetes)
        pins = [re.sub(r"^(kubernetes-\w+)==.*", rf"\g<1>{wanted}", each) for each in pins]
    name = listed_in.name.removesuffix(".txt")
    prefix = cache / f"{name}-{hashlib.sha256(str(pins).encode()).hexdigest()[:8]}"
    done = prefix / "installed"
    try:
        with (cache / "lock").open("w") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            if not done.exists():
                # What an interrupted install left cannot be trusted.
                shutil.rmtree(prefix, ignore_errors=True)
                await _download(pins, cache, prefix)
                done.touch()
    except OSError as error:
        raise BerthError(f"cannot write to {cache}: {error}. Set BERTH_CACHE_DIR.") from None
    return prefix / "bin"


def _version_spec(text: str) -> str:
    found = re.fullmatch(r"v?(1\.([0-9]{1,3})(\.[0-9]{1,3})?)", text.strip())
    if found is None or int(found[2]) < OLDEST_MINOR:
        raise BerthError(
            f"--kubernetes is {quote(text)}. Use 1.{OLDEST_MINOR} or later, such as 1.33 or 1.33.4."
        )
    return f"=={found[1]}" if found[3] else f"={found[1]}"


def cache_folder() -> Path:
    folder = Path(os.environ.get("BERTH_CACHE_DIR") or platformdirs.user_cache_dir("berth"))
    with suppress(OSError):  # Taking the lock then fails, and says why.
        folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute()


async def _download(pins: list[str], cache: Path, prefix: Path) -> None:
    print(f"Fetching {', '.join(pins)} from conda-forge into {cache}", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            pins,
            gateway=rattler.Gateway(cache_dir=cache / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
    except SolverError:
        raise BerthError(
            f"conda-forge has no build of {', '.join(pins)} for {platform.system()} on "
            f"{platform.machine()}. The sandbox needs x86-64 Linux, and a version that it has."
        ) from None
    # py-rattler's errors have no common base.
    except Exception as error:
        raise BerthError(
            f"cannot fetch the control plane from conda-forge: {' '.join(str(error).split())}. "
            "Check the network and any proxy settings, then try again."
        ) from None
