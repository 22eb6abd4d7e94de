#!/usr/bin/env python3
"""Checks the dependencies, or prints the licence notices that a package must carry.

usage: dependencies.py check
       dependencies.py notices ARCHITECTURE [GLIBC_VERSION LIBELF_VERSION ZLIB_VERSION]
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

STATIC_NOTICE = """
This binary is linked statically, so it also contains these libraries, as Debian or the
distribution that it was built on ships them. Their source is in that distribution's archive.

  glibc {}: LGPL-2.1-or-later (https://sourceware.org/glibc)
      Copyright Free Software Foundation, Inc. and others
  libelf {}: LGPL-3.0-or-later (https://sourceware.org/elfutils)
      Copyright Red Hat, Inc. and others
  zlib {}: Zlib (https://zlib.net)
  libgcc: GPL-3.0-or-later WITH GCC-exception-3.1 (https://gcc.gnu.org)

You may modify glibc and libelf, reverse engineer dwell to debug your changes, and link dwell with
your versions: scripts/build-static in dwell's source does that. The licences' texts are at the end.\
"""
# libbpf-sys carries each of these texts, which not every distribution installs.
STATIC_LICENCES = {
    "zlib/LICENSE": "zlib",
    "libbpf/LICENSE.LGPL-2.1": "glibc",
    "elfutils/COPYING-LGPLV3": "libelf",
    "elfutils/COPYING": "libelf, whose licence adds permissions to this one",
}

Json = dict[str, Any]


def output(*command: str) -> str:
    return subprocess.run(command, cwd=TOP, check=True, stdout=subprocess.PIPE, text=True).stdout


def packages(target: str) -> list[Json]:
    """Every package that a build for the target can use, ours included."""
    words = f"cargo metadata --locked --format-version 1 --filter-platform {target}".split()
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
    for package in packages(output("rustc", "--print", "host-tuple").strip()):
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


def notices(target: str, static_versions: list[str]) -> Iterator[str]:
    yield "dwell is under MIT OR Apache-2.0: see LICENSE-MIT and LICENSE-APACHE."
    yield "It contains the crates below. Where one offers a choice, dwell takes a permissive one.\n"
    words = f"cargo tree --locked -p dwell -e normal,no-proc-macro --prefix none --target {target}"
    tree = output(*words.split())
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    texts: dict[str, list[str]] = {}
    directories = {}
    for package in packages(target):
        name, version = package["name"], package["version"]
        directories[name] = Path(package["manifest_path"]).parent
        if package["source"] is not None and (name, f"v{version}") in linked:
            yield f"  {name} {version}: {package['license']} ({package['repository']})"
            for file in licence_files(directories[name]):
                text = file.read_text(errors="replace").strip()
                # That choice is never taken, and its text would suggest otherwise.
                if "GENERAL PUBLIC LICENSE" not in text:
                    texts.setdefault(text, []).append(name)
    if static_versions:
        yield STATIC_NOTICE.format(*static_versions)
        for path, library in STATIC_LICENCES.items():
            text = (directories["libbpf-sys"] / path).read_text().strip()
            texts.setdefault(text, []).append(library)
    for text, names in texts.items():
        yield f"\n{'=' * 80}\n{', '.join(sorted(set(names)))}\n\n{text}"


def main() -> None:
    if sys.argv[1:2] == ["notices"] and len(sys.argv) in (3, 6):
        print("\n".join(notices(f"{sys.argv[2]}-unknown-linux-gnu", sys.argv[3:])))
    elif sys.argv[1:] == ["check"]:
        sys.exit("\n".join(faults()) or 0)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
