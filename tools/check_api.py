#!/usr/bin/env python3
"""Checks that the library still has every public item of tests/released/api.txt.

Needs cargo-public-api on the path. With --release, it then adds today's items to that file.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SNAPSHOT = ROOT / "tests/released/api.txt"
# No program can rely on a trait's absence, or name a trait that is unstable.
NOT_PROMISED = re.compile(r"^impl(<.*>)? (!|(Freeze|UnsafeUnpin|StructuralPartialEq) )")
# Private modules move, in the standard library and here.
PRIVATE_PATH = re.compile(r"\b(core|std|alloc)::([a-z_0-9]+::)*|\bhcq::([a-z_]+::)*(?=sealed::)")
# A program may match, build or implement these in full, so a new member breaks it.
CLOSED_TYPE = re.compile(r"^pub (?:enum|struct|trait) ([\w:]+)")
MEMBER = re.compile(r"^pub (?:(?:unsafe )?fn |type |const )?([\w:]+)::\w+")


def public_items(package: Path) -> list[str]:
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    rustdoc = ["cargo", "rustdoc", "--quiet", "--locked", "--lib", "--target-dir", str(target)]
    as_json = ["--", "-Z", "unstable-options", "--output-format", "json"]
    # Only rustdoc's JSON output is unstable, so the stable compiler is asked to allow it.
    unstable = os.environ | {"RUSTC_BOOTSTRAP": "hcq"}
    subprocess.run(rustdoc + as_json, cwd=package, env=unstable, check=True)
    lister = ["cargo", "public-api", "--omit", "blanket-impls", "--rustdoc-json"]
    listing = subprocess.check_output([*lister, target / "doc/hcq.json"], cwd=package, text=True)
    items = (PRIVATE_PATH.sub("", line) for line in listing.splitlines())
    return list(dict.fromkeys(item for item in items if not NOT_PROMISED.match(item)))


def data_owner(item: str) -> str | None:
    """The type whose field or variant this is."""
    member = MEMBER.match(item)
    return member[1] if member and item.startswith("pub hcq::") else None


def breaks(released: list[str], current: list[str]) -> list[str]:
    """What a program that was written against `released` could stumble over."""
    old, new = set(released), set(current)
    found = [f"removed or changed: {item}" for item in released if item not in new]
    traits = {match[1] for item in released if (match := re.match(r"pub trait ([\w:]+)", item))}
    closed = {match[1] for item in released if (match := CLOSED_TYPE.match(item))}
    closed &= {data_owner(item) for item in released}
    for item in current:
        member = MEMBER.match(item)
        if item not in old and member and (member[1] in traits or data_owner(item) in closed):
            found.append(f"added to a type that programs can spell out in full: {item}")
    return found


def check_planted_breaks(released: list[str]) -> None:
    """Shows that the check can fail, and that it allows a plain addition."""
    method = next(item for item in released if item.startswith("pub fn hcq::Device::alloc("))
    others = [item for item in released if item != method]
    send = "impl Send for hcq::Buffer"
    planted = {
        "a removed method": others,
        "a changed parameter": [*others, method.replace("usize", "u64")],
        "a lost auto trait": [item for item in released if item != send],
        "a new trait method": [*released, "pub fn hcq::AsArg::size(&self) -> usize"],
    }
    for name, items in planted.items():
        if len(breaks(released, items)) != 1:
            sys.exit(f"check_api.py: {name} goes unnoticed")
    if not breaks(
        ["pub enum hcq::E", "pub hcq::E::A"], ["pub enum hcq::E", "pub hcq::E::A", "pub hcq::E::B"]
    ):
        sys.exit("check_api.py: a new variant of an exhaustive enum goes unnoticed")
    if breaks(released, [*released, "pub fn hcq::Device::more(&self)", "pub hcq::Memory::More"]):
        sys.exit("check_api.py: a plain addition is refused")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", action="store_true", help="hold later commits to today's API")
    parser.add_argument("--package", type=Path, default=ROOT, help="another checkout to read")
    options = parser.parse_args()
    released = SNAPSHOT.read_text().splitlines()
    current = public_items(options.package)
    if found := breaks(released, current):
        sys.exit("\n".join(found))
    if options.release:
        SNAPSHOT.write_text("".join(f"{item}\n" for item in current))
    check_planted_breaks(released or current)
    print(f"all {len(released)} released items hold, of {len(current)} in all")


if __name__ == "__main__":
    main()
