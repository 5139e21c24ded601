"""How far a run may go. A model is untrusted, and may loop, recurse or grow without end."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TypeAlias

import psutil

from onnxdbg._errors import OnnxDbgError, listed, quoted

LimitsOption: TypeAlias = Mapping[str, int | float | str] | None

UNLIMITED = 1 << 62
# A trace file tells a passed limit from other errors only by these words.
PAST_A_LIMIT = "which is past the limit"
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


@dataclass(frozen=True)
class Limits:
    # Entering a body counts as a step too, so that an empty one ends.
    steps: int = 1_000_000
    # Of bodies and calls inside one another.
    depth: int = 1000
    # In bytes, of one tensor.
    value_size: int = 8 * 10**9

    def passed(self, name: str, needed: int = 0) -> str:
        """The end of a sentence that says which limit was passed, and how to raise it."""
        limit = getattr(self, name)
        raised = needed or 10 * limit
        return (
            f"{PAST_A_LIMIT} {name} = {limit:,}. If that is meant, raise it: "
            f'limits={{"{name}": {raised}}} or --limit {name}={raised}'
        )

    def too_large(self, size: int) -> str:
        return f"takes {size:,} bytes, {self.passed('value_size', size)}"


def parse_limits(given: LimitsOption, others: Limits | None = None) -> Limits:
    if not isinstance(given, Mapping | None):
        raise OnnxDbgError(f'limits takes a mapping such as {{"steps": 10**7}}, not {given!r}.')
    limits = asdict(others or Limits())
    for name, value in (given or {}).items():
        if name not in limits:
            raise OnnxDbgError(f"There is no limit {quoted(str(name))}, only {listed(limits)}.")
        limits[name] = _amount(value)
        if not limits[name]:
            raise OnnxDbgError(f'The limit {name} is a positive number or "2G", not {value!r}.')
    return Limits(**limits)


def parse_memory_limit(limit: int | str | None) -> int:
    if limit is None:
        return int(psutil.virtual_memory().available) // 2
    if (size := _amount(limit)) is None:
        raise OnnxDbgError(
            f'memory_limit is a number of bytes or text such as "2GB", not {limit!r}.'
        )
    return size


def _amount(given: object) -> int | None:
    if str(given) == "inf":
        return UNLIMITED
    size = re.fullmatch(
        r"([0-9]+(?:\.[0-9]+)?(?:e\+?[0-9]{1,2})?) *([kmgt]?)(i?)b?", str(given).strip().lower()
    )
    if size is None:
        return None
    number, prefix, binary = size.groups()
    return int(float(number) * (1024 if binary else 1000) ** _UNITS[prefix])
