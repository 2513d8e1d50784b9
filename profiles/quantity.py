"""Kubernetes quantities, in exact arithmetic."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_SUFFIXES: dict[str, Fraction] = {
    "": Fraction(1),
    **{unit: Fraction(1, 1000**power) for power, unit in enumerate("mun", 1)},
    **{unit: Fraction(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Fraction(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}
# The digit limits keep a hostile exponent from building a number that fills memory.
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]?))",
    re.ASCII,
)
MOST_MILLI = 1000 << 60
"""One exbibyte, in thousandths. A larger quantity counts as this, so that no sum overflows."""
_HUGE = re.compile(r"\+?(\d{41,}.*|[\d.]+[eE]\+?\d{4,})", re.ASCII)


def parse(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a quantity such as 2, 500m or 64Gi")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix])


@lru_cache(maxsize=4096)
def milli(quantity: str | int | float) -> int:
    """Returns the quantity in thousandths, rounded up as the API server rounds resource lists."""
    text = str(quantity)
    return MOST_MILLI if _HUGE.fullmatch(text) else min(math.ceil(parse(text) * 1000), MOST_MILLI)
