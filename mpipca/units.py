"""Sizes and counts as people write them."""

import re

from mpipca.errors import InputError

MIB = 2**20
_PREFIXES = "KMGTP"
MOST_BYTES = 2**60  # more than any machine has, and still a 64-bit number


def parse_size(size: str | int) -> int:
    """The bytes of a size such as 512M or 2G, in powers of 1024."""
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+) ?(?:([{_PREFIXES}])I?)?B?", str(size).strip().upper())
    if not match or not float(match[1]):
        raise InputError(f"{size!r} is not a size. Write it like 512M or 2G.")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    return int(min(float(match[1]) * 1024**power, MOST_BYTES))


def format_size(size: float) -> str:
    """A size that `parse_size` reads back, rounded up so that it is enough."""
    power = min(len(_PREFIXES), max(1, (int(size).bit_length() - 1) // 10))
    tenths = -(-size * 10 // 1024**power)
    return f"{tenths / 10:g}{_PREFIXES[power - 1]}"


def count(number: int, noun: str) -> str:
    """A number and its noun, such as "1 row" or "2,000 rows"."""
    plural = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{plural}"
