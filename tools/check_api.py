#!/usr/bin/env python3
"""Checks that the library still has every public item of tests/released/api.txt.

Needs cargo-public-api on the path. With --release, it then adds today's items to that file.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SNAPSHOT = ROOT / "tests/released/api.txt"
# No program can rely on a trait's absence, or name a trait that is unstable.
NOT_PROMISED = re.compile(r"^impl(<.*>)? (!|(Freeze|UnsafeUnpin|StructuralPartialEq) )")
# Private modules move, in the standard library and here.
PRIVATE_PATH = re.compile(r"\b(core|std|alloc)::([a-z_0-9]+::)*|\bhcq::([a-z_]+::)*(?=sealed::)")
# A program may match or build these in full, so a new member breaks it.
CLOSED_TYPE = re.compile(r"^pub (?:enum|struct) ([\w:]+)")
NAME = re.compile(
    r"^(?:#\S+ )*pub (?:unsafe |const )*(?:mod|struct|enum|trait|type|fn) (hcq[\w:]+)"
)
DERIVED = re.compile(r"::(clone|cmp|default|drop|eq|fmt|from|hash|partial_cmp|source)$")
MEMBER = re.compile(r"^pub (?:(?:unsafe )?fn |type |const )?([\w:]+)::\w+")


def documented(package: Path, *flags: str) -> tuple[list[str], Any]:
    """The lines of cargo-public-api, and the JSON of rustdoc that they come from."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    rustdoc = ["cargo", "rustdoc", "--quiet", "--locked", "--lib", "--target-dir", str(target)]
    # Every run writes the same file. A new cfg keeps cargo from trusting the last run's.
    as_json = ["--", "-Zunstable-options", "--output-format=json", f"--cfg=run_{time.time_ns()}"]
    # Only rustdoc's JSON output is unstable, so the stable compiler is asked to allow it.
    unstable = os.environ | {"RUSTC_BOOTSTRAP": "hcq"}
    quiet = "--cap-lints=allow"
    subprocess.run([*rustdoc, *flags, *as_json, quiet], cwd=package, env=unstable, check=True)
    output = target / "doc/hcq.json"
    lister = ["cargo", "public-api", "--omit", "blanket-impls", "--rustdoc-json", str(output)]
    listing = subprocess.check_output(lister, cwd=package, text=True)
    items = (PRIVATE_PATH.sub("", line) for line in listing.splitlines())
    return [item for item in items if not NOT_PROMISED.match(item)], json.loads(output.read_text())


def shapes(index: dict[str, Any], traits: set[str]) -> Iterator[str]:
    """What programs can rely on, and the lines of cargo-public-api do not show."""
    for item in index.values():
        name, ((kind, inner),) = item["name"], item["inner"].items()
        if item["crate_id"] != 0:
            continue
        if kind == "trait" and name in traits:
            members = (index[str(number)] for number in inner["items"])
            required = sorted(member["name"] for member in members if not is_provided(member))
            yield f"trait {name} requires [{', '.join(required)}]"
            if inner["is_dyn_compatible"]:
                yield f"dyn {name} is a type"
        # An enum that no program can reach has no impls here, not even of the auto traits.
        elif kind == "enum" and inner["impls"]:
            yield from discriminants(name, [index[str(number)] for number in inner["variants"]])


def is_provided(member: Any) -> bool:
    """Whether a trait's method or constant has a default, so that adding it breaks no `impl`."""
    inner = member["inner"]
    return bool(
        inner.get("function", {}).get("has_body") or inner.get("assoc_const", {}).get("value")
    )


def discriminants(enum: str, variants: list[Any]) -> Iterator[str]:
    bodies = [variant["inner"]["variant"] for variant in variants]
    if all(body["kind"] == "plain" for body in bodies):
        value = -1
        for variant, body in zip(variants, bodies):
            value = int(body["discriminant"]["value"]) if body["discriminant"] else value + 1
            yield f"{enum}::{variant['name']} as isize is {value}"


def features(package: Path) -> list[str]:
    table = tomllib.loads((package / "Cargo.toml").read_text())["features"]
    return [f"feature {it}" for it in table] + [f"default feature {it}" for it in table["default"]]


def public_items(package: Path) -> list[str]:
    items, rustdoc = documented(package)
    bare, _ = documented(package, "--no-default-features")
    always = [f"with no features: {match[1]}" for item in bare if (match := NAME.match(item))]
    always = [item for item in always if not DERIVED.search(item)]
    traits = {
        match[1] for item in items if (match := re.match(r"pub trait \S*::(\w+)\b(?!::)", item))
    }
    return list(
        dict.fromkeys(items + sorted(shapes(rustdoc["index"], traits)) + features(package) + always)
    )


def data_owner(item: str) -> str | None:
    """The type whose field or variant this is."""
    member = MEMBER.match(item)
    return member[1] if member and item.startswith("pub hcq::") else None


def breaks(released: list[str], current: list[str]) -> list[str]:
    """What a program that was written against `released` could stumble over."""
    old, new = set(released), set(current)
    found = [f"removed or changed: {item}" for item in released if item not in new]
    closed = {match[1] for item in released if (match := CLOSED_TYPE.match(item))}
    closed &= {data_owner(item) for item in released}
    for item in current:
        if item not in old and data_owner(item) in closed:
            found.append(f"added to a type that programs can spell out in full: {item}")
    return found


def check_planted_breaks(released: list[str]) -> None:
    """Shows that the check can fail, and that it allows a plain addition."""
    method = next(item for item in released if item.startswith("pub fn hcq::Device::alloc("))
    others = [item for item in released if item != method]

    def without(item: str) -> list[str]:
        return [other for other in released if other != item]

    planted = {
        "a removed method": others,
        "a changed parameter": [*others, method.replace("usize", "u64")],
        "a lost auto trait": without("impl Send for hcq::Buffer"),
        "a variant put before others": without("Linux::V6_12 as isize is 1"),
        "a type moved behind a feature": without("with no features: hcq::Device"),
        "a feature that is no longer a default": without("default feature cuda"),
        "a new required method": [it.replace("[as_arg]", "[as_arg, size]") for it in released],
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
    check_planted_breaks(current if options.release else released)
    print(f"all {len(released)} released items hold, of {len(current)} in all")


if __name__ == "__main__":
    main()
