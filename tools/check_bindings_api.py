#!/usr/bin/env python3
"""Checks that C and Python still have all of tests/released/c.txt and python.txt.

It reads hcq.h and the type stubs, which check_bindings.sh holds to the code. With --release, it then
adds today's items to those files.
"""

import argparse
import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "bindings/python/src/hcq"
COMPOUND = re.compile(r"typedef (struct|enum) (\w+) \{(.*?)\} \w+;", re.DOTALL)


def c_items(header: str) -> Iterator[str]:
    code = re.sub(r"/\*.*?\*/|//[^\n]*|#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    yield from re.findall(r"^#define \w+ .+", code, re.MULTILINE)
    for kind, name, body in COMPOUND.findall(code):
        members = [it.strip() for it in re.split("[,;]", body) if it.strip()]
        for index, member in enumerate(members):
            yield f"{name}: {member}" if kind == "enum" else f"{name} field {index}: {member}"
        # Only a structure that carries its size can grow.
        if kind == "struct" and members[0] != "size_t size":
            yield f"{name} has {len(members)} fields"
    rest = re.sub(r"^#.*", "", COMPOUND.sub("", code), flags=re.MULTILINE)
    yield from (" ".join(it.split()) for it in rest.split(";") if it.strip())


def python_items(source: str) -> Iterator[str]:
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            yield from (f"hcq.{name}" for name in ast.literal_eval(node.value))
        elif isinstance(node, ast.FunctionDef):
            yield from signature(node.name, node)
        elif isinstance(node, ast.ClassDef):
            yield from (f"{node.name} derives from {ast.unparse(base)}" for base in node.bases)
            for member in node.body:
                if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
                    yield from signature(f"{node.name}.{member.name}", member)


def signature(name: str, function: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[str]:
    """A line for each parameter, so that adding an optional one changes none."""
    marks = ["async"] * isinstance(function, ast.AsyncFunctionDef)
    marks += map(ast.unparse, function.decorator_list)
    yield " ".join([*marks, name, "gives", ast.unparse(function.returns or ast.Constant(None))])
    args = function.args
    positional = args.posonlyargs + args.args
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults + args.kw_defaults
    yield f"{name} needs {defaults.count(None)} arguments"
    for index, (arg, default) in enumerate(zip(positional + args.kwonlyargs, defaults)):
        place = index if index < len(positional) else "keyword"
        if arg.arg != "self":
            value = f" = {ast.unparse(default)}" if default else ""
            yield f"{name} {place}: {ast.unparse(arg)}{value}"
    if args.vararg:
        yield f"{name} from {len(positional)}: *{ast.unparse(args.vararg)}"


# For each interface: how it is read, its files, edits that break a program, and edits that do not.
INTERFACES = {
    "c": (
        c_items,
        [ROOT / "bindings/c/include/hcq.h"],
        [
            ("hcq_list_barrier(", "hcq_list_fence("),
            ("uint64_t timeout_ns)", "uint32_t timeout_ns)"),
            ("HCQ_TIMEOUT = 9", "HCQ_TIMEOUT = 19"),
            ("HCQ_ENGINE_COPY 1", "HCQ_ENGINE_COPY 2"),
            ("  size_t ring_bytes;", "  size_t first;\n  size_t ring_bytes;"),
            ("} hcq_grid;", "  uint32_t more;\n} hcq_grid;"),
        ],
        [("} hcq_launch;", "  uint64_t more;\n} hcq_launch;")],
    ),
    "python": (
        python_items,
        [PACKAGE / "__init__.py", PACKAGE / "_errors.py", PACKAGE / "_native.pyi"],
        [
            ('    "wait_any",\n', ""),
            ("def barrier(", "def fence("),
            ("def trim(self)", "def trim(self, more: int)"),
            ("host: bool = False", "host: bool = True"),
            ("(Error, ValueError)", "(Error)"),
        ],
        [("def trim(self)", "def trim(self, more: int = 0)")],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", action="store_true", help="hold later commits to today's API")
    release = parser.parse_args().release
    for name, (read, files, breaks, additions) in INTERFACES.items():
        snapshot = ROOT / f"tests/released/{name}.txt"
        source = "".join(file.read_text() for file in files)
        released, current = set(snapshot.read_text().splitlines()), list(read(source))
        if lost := released - set(current):
            sys.exit("\n".join(f"removed or changed: {item}" for item in sorted(lost)))
        if release:
            snapshot.write_text("".join(f"{item}\n" for item in current))
            released = set(current)
        for old, new in breaks + additions:
            holds = released <= set(read(source.replace(old, new)))
            if old not in source or holds != ((old, new) in additions):
                sys.exit(f"check_bindings_api.py: changing {old!r} to {new!r} is misjudged")
        print(f"{name}: all {len(released)} released items hold, of {len(current)} in all")


if __name__ == "__main__":
    main()
