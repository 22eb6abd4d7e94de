#!/usr/bin/env python3
"""Checks the dependencies, or prints the licence notices that a package must carry.

usage: dependencies.py check|notices
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TOP = Path(__file__).resolve().parent.parent

# Licences that ask for no more than a notice.
ALLOWED = {
    "0BSD", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0", "CC0-1.0",
    "CDLA-Permissive-2.0", "ISC", "MIT", "Unicode-3.0", "Unlicense", "Zlib",
}  # fmt: skip

Json = dict[str, Any]


def output(*command: str) -> str:
    return subprocess.run(command, cwd=TOP, check=True, stdout=subprocess.PIPE, text=True).stdout


def packages() -> list[Json]:
    """Every package that a build on this machine can use, ours included."""
    host = output("rustc", "--print", "host-tuple").strip()
    words = f"cargo metadata --locked --format-version 1 --filter-platform {host}".split()
    found: list[Json] = json.loads(output(*words))["packages"]
    return found


def is_allowed(expression: str) -> bool:
    """Whether an SPDX expression can be met with allowed licences alone."""
    # An exception only ever adds permissions.
    expression = re.sub(r" WITH [\w.-]+", "", expression).replace("/", " OR ")
    while group := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(group[0], "MIT" if is_allowed(group[1]) else "refused")
    choices = expression.split(" OR ")
    return any(all(name.strip() in ALLOWED for name in each.split(" AND ")) for each in choices)


def faults() -> Iterator[str]:
    used = set()
    for package in packages():
        name, licence = package["name"], package["license"] or "no stated licence"
        if not is_allowed(licence):
            yield f"{name} has {licence}, which cannot go into the packages"
        if package["source"] is None:
            files = Path(package["manifest_path"]).parent.rglob("*.rs")
            source = "".join(file.read_text() for file in files)
            for dependency in (each["name"] for each in package["dependencies"]):
                used.add(dependency)
                if not re.search(rf"\b{dependency.replace('-', '_')}(::|;| as )", source):
                    yield f"{name} does not use {dependency}"
    table = (TOP / "Cargo.toml").read_text().split("[workspace.dependencies]")[1].split("\n[")[0]
    for dependency in sorted(set(re.findall(r"^([\w-]+) =", table, re.MULTILINE)) - used):
        yield f"no crate uses the workspace's {dependency}"


def licence_files(directory: Path) -> list[Path]:
    """A crate's licence texts, and those of the C libraries that it bundles."""
    names = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
    files = sorted([*directory.glob("*"), *directory.glob("*/*")])
    # The system's libelf and zlib are linked, not the copies that libbpf-sys carries.
    files = [file for file in files if file.parent.name not in ("elfutils", "zlib")]
    return [file for file in files if names.match(file.name) and file.is_file()]


def notices() -> Iterator[str]:
    yield "dwell is under MIT OR Apache-2.0: see LICENSE-MIT and LICENSE-APACHE."
    yield "It contains the crates below. Where one offers a choice, dwell takes a permissive one.\n"
    tree = output(*"cargo tree --locked -p dwell -e normal,no-proc-macro --prefix none".split())
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    texts: dict[str, list[str]] = {}
    for package in packages():
        name, version = package["name"], package["version"]
        if package["source"] is not None and (name, f"v{version}") in linked:
            yield f"  {name} {version}: {package['license']} ({package['repository']})"
            for file in licence_files(Path(package["manifest_path"]).parent):
                text = file.read_text(errors="replace").strip()
                # That choice is never taken, and its text would suggest otherwise.
                if "GENERAL PUBLIC LICENSE" not in text:
                    texts.setdefault(text, []).append(name)
    for text, names in texts.items():
        yield f"\n{'=' * 80}\n{', '.join(sorted(set(names)))}\n\n{text}"


def main() -> None:
    if sys.argv[1:] == ["notices"]:
        print("\n".join(notices()))
    elif sys.argv[1:] == ["check"]:
        sys.exit("\n".join(faults()) or 0)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
