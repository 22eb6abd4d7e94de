"""The static binary against the dynamic one."""

import os
import shlex
from pathlib import Path

from .harness import Bench, Failure, elapsed, medians


def static(bench: Bench) -> None:
    """the tarball's binary against the one that cargo builds, after `make package`"""
    packages = Path("bin/dwell").resolve().parent.parent
    tarballs = list(packages.glob(f"dwell-*-{os.uname().machine}-linux.tar.gz"))
    if not tarballs:
        raise Failure(f"there is no tarball in {packages}: run make package")
    newest = max(tarballs, key=lambda file: file.stat().st_mtime)
    bench.run(f"tar --extract --file {shlex.quote(str(newest))} usr/bin/dwell")
    fp, dwarf = bench.recording("fp"), bench.recording("dwarf")
    for command, rounds in [
        (f"report --stdio --no-inline -i {fp}", 11),
        (f"script --no-inline -i {fp}", 11),
        (f"script --inline -i {dwarf}", 11),
        ("record -q -- true", 101),
    ]:
        jobs = (elapsed(f"{binary} {command}") for binary in ("usr/bin/dwell", "dwell"))
        ours, dynamic = medians(*jobs, rounds=rounds)
        measured = f"{ours / dynamic:.2f}x the time: {ours:.4f} s, dynamic {dynamic:.4f} s"
        # Two runs of one binary differ by a few points.
        bench.judge(command, measured, "<= 1.05x", ours <= 1.05 * dynamic)
    digests = (bench.digest(f"{each} script -i {dwarf}") for each in ("usr/bin/dwell", "dwell"))
    bench.agree("output of both", *digests)
