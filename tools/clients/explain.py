"""Holds the differences between hcq and tinygrad to those that differences.toml explains."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from order import shortened


@dataclass
class Observed:
    """What one driver sent."""

    facts: set[str] = field(default_factory=set)
    orders: dict[str, str] = field(default_factory=dict)
    """For each piece of work, its packets or ioctls as a line of words."""


@dataclass
class Difference:
    """An entry of differences.toml, whose opening comment describes the fields."""

    reason: str
    source: str
    hcq: list[str] = field(default_factory=list)
    tinygrad: list[str] = field(default_factory=list)
    order: list[list[str]] = field(default_factory=list)
    switch: str | None = None
    chip: str | None = None


def read_differences(chip: str, mode: str) -> list[Difference]:
    table = tomllib.loads(Path(__file__).with_name("differences.toml").read_text())
    return [
        entry
        for entry in (Difference(**fields) for fields in table["difference"])
        if entry.chip in (None, chip) and not (entry.switch and mode == "plain")
    ]


def complaints(ours: Observed, theirs: Observed, differences: list[Difference]) -> list[str]:
    found = unexplained("hcq", ours.facts - theirs.facts, [p for d in differences for p in d.hcq])
    found += unexplained(
        "tinygrad", theirs.facts - ours.facts, [p for d in differences for p in d.tinygrad]
    )
    lines = {title: f"{title} = {words}" for title, words in theirs.orders.items()}
    for pattern, replacement in (rule for entry in differences for rule in entry.order):
        before = lines
        lines = {title: re.sub(pattern, replacement, line) for title, line in before.items()}
        if lines == before:
            found.append(f"unused rule of order: {pattern}")
    for title, line in lines.items():
        if line != f"{title} = {ours.orders[title]}":
            found += [
                f"unexplained order in {shortened(title)}:",
                f"  tinygrad sends  {shortened(theirs.orders[title])}",
                f"  so hcq should   {shortened(line.partition(' = ')[2])}",
                f"  but it sends    {shortened(ours.orders[title])}",
            ]
    return found


def unexplained(driver: str, facts: set[str], patterns: list[str]) -> list[str]:
    matches = {(it, fact) for it in patterns for fact in facts if re.fullmatch(it, fact)}
    bare = sorted(facts - {fact for _, fact in matches})
    unused = sorted(set(patterns) - {pattern for pattern, _ in matches})
    return [f"unexplained, only {driver}: {fact}" for fact in bare] + [
        f"unused explanation for {driver}: {pattern}" for pattern in unused
    ]
