"""What MIG slices, shared GPUs and DRA devices count as, unless a queue covers their own names."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from profiles import quantity, resources
from profiles.resources import GPU, GPU_PARTS, QuotaResource, Requests

MIG_SLICES = 7
"""The compute slices of a whole GPU."""
_MIG_SIZE = re.compile(r"(?:[0-9]c\.)?([1-7])g\b")


class Counted(NamedTuple):
    """An amount of one Kubernetes resource or DeviceClass."""

    name: str
    amount: int
    slices: int = MIG_SLICES
    """For MIG devices of a DeviceClass, the compute slices of each."""


def mig_slices(profile: str) -> int:
    """Returns the N of a profile such as `3g.20gb`. One that is unreadable is a whole GPU."""
    found = _MIG_SIZE.match(profile)
    return int(found[1]) if found else MIG_SLICES


class Counting:
    """The built-in conversions, with those of the configuration's `counts_as` over them."""

    def __init__(self, counts_as: Mapping[str, Mapping[str, int | float | str]]) -> None:
        self._given = {
            name: {target: quantity.parse(str(amount)) for target, amount in targets.items()}
            for name, targets in counts_as.items()
        }

    def __repr__(self) -> str:
        return repr(self._given)

    def of(self, name: str, slices: int = MIG_SLICES) -> Mapping[str, Fraction]:
        """Returns what one of a resource counts as, in the configuration's units."""
        if name in self._given:
            return self._given[name]
        if name.startswith(resources.MIG_PREFIX):
            slices = mig_slices(name.removeprefix(resources.MIG_PREFIX))
        elif name != resources.MIG_CLASS:
            return {GPU: Fraction(1)} if name in resources.GPU_CLASSES else {}
        return {GPU: Fraction(slices, MIG_SLICES)}

    def charged(self, asked: Iterable[Counted], covered: Collection[str]) -> Requests:
        """Returns what quota counts, in a queue that covers these resources by their own names."""
        total: Counter[str] = Counter()
        for name, amount, slices in asked:
            # `gpu` reads such a name by itself, so it must go if it is to count as something else.
            is_overridden = name in self._given and name not in covered and name in _ALIASED
            total[name] += 0 if is_overridden else amount
            for target, each in () if name in covered else self.of(name, slices).items():
                resource = QuotaResource.named(target)
                total[resource.counts[-1]] += math.ceil(amount * each * resource.unit)
        return tuple(sorted((+total).items()))

    def gpu_parts(self, allocatable: Mapping[str, int]) -> int:
        """Returns what a node has that counts as `gpu`, in its parts.

        A driver offers one GPU in several ways, so only the largest DeviceClass counts, and only if
        no extended resource does.
        """
        parts = {
            name: QuotaResource.named(GPU).read(self.charged([Counted(name, amount)], ()))
            for name, amount in allocatable.items()
            if "/" in name and name != resources.MIG_CLASS
        }
        classes = [parts.pop(n) for n in list(parts) if n.startswith(resources.DEVICE_CLASS)]
        return sum(parts.values()) or max(classes, default=0)

    def is_counted(self, name: str, covered: Collection[str]) -> bool:
        """Whether a queue that covers these resources counts any of this one."""
        charged = self.charged([Counted(name, GPU_PARTS)], covered)
        return any(QuotaResource.named(each).read(charged) for each in covered)


_ALIASED = {name for alias in (GPU, "tpu") for name in resources.ALIASES[alias]}
