"""Turns the paths and brace patterns that name a dataset's shards into paths."""

import math
import os
import re
from collections.abc import Iterable
from itertools import product

from spatefs import Client, locate
from spatefs._paths import AnyPath

Patterns = AnyPath | Iterable[AnyPath]

MAX_PATHS = 10_000_000
BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")


def check_count(count: int, pattern: str) -> None:
    if count > MAX_PATHS:
        raise ValueError(f"{pattern} stands for more than {MAX_PATHS:,} paths")


def choices(group: str) -> list[str]:
    if "," in group:
        return group.split(",")
    first, last = group.split("..")
    check_count(abs(int(last) - int(first)) + 1, f"{{{group}}}")
    padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
    width = max(len(first), len(last)) if padded else 0
    step = 1 if int(first) <= int(last) else -1
    return [str(number).zfill(width) for number in range(int(first), int(last) + step, step)]


def expand(pattern: str) -> list[str]:
    """Expands `{000..127}` and `{a,b}` as a shell does. Other braces are part of the name."""
    pieces = BRACES.split(pattern)
    options = [choices(piece) if n % 2 else [piece] for n, piece in enumerate(pieces)]
    check_count(math.prod(map(len, options)), pattern)
    return ["".join(chosen) for chosen in product(*options)]


def locate_all(patterns: Patterns, client: Client | None) -> tuple[Client, list[str]]:
    """As locate(). Only a `str` is a pattern, so that any name can be given as a Path."""
    if isinstance(patterns, str | bytes | os.PathLike):
        patterns = [patterns]
    located = [
        locate(path, client)
        for pattern in patterns
        for path in (expand(pattern) if isinstance(pattern, str) else [pattern])
    ]
    if not located:
        raise ValueError("a dataset needs at least one path")
    client, first = located[0]
    for other, path in located:
        if other is not client:
            raise ValueError(f"{first} and {path} are not named as paths of the same cluster")
    return client, [path for _, path in located]
