"""Times dwell beside stock perf, checks that their answers agree, and judges each target.

Exits with 1 when a target is missed or an answer differs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import (
    annotating,
    causes,
    converting,
    fleet,
    linking,
    reading,
    recording,
    runtimes,
    scaling,
    switching,
)
from .harness import Bench, Failure

USUAL: list[Callable[[Bench], None]] = [
    reading.flat,
    reading.children,
    reading.graph,
    reading.script,
    reading.dwarf,
    annotating.annotate,
    reading.trace,
    reading.streams,
    reading.tenfold,
    scaling.serial,
    scaling.jobs,
    scaling.shapes,
    scaling.large,
    converting.flamegraph,
    converting.ctf,
    converting.index,
    recording.startup,
    recording.stacks,
    recording.overhead,
    recording.offcpu,
    recording.waits,
    switching.depths,
    switching.database,
    fleet.unit,
    switching.bystanders,
    switching.deep,
    switching.stalled,
    runtimes.python,
    causes.wakers,
    causes.why,
]
BENCHMARKS = {each.__name__: each for each in [*USUAL, recording.soak, linking.static]}


def arguments() -> argparse.Namespace:
    listing = "".join(f"\n  {name:<12}{each.__doc__}" for name, each in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="python3 -m bench",
        description=__doc__,
        epilog=f"benchmarks:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--dwell", type=Path, required=True, help="the binary to time")
    parser.add_argument(
        "--recordings", type=Path, required=True, help="the inputs; missing ones are recorded"
    )
    parser.add_argument("names", nargs="*", help="what to run (default: all but soak and static)")
    parsed = parser.parse_args()
    for name in parsed.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name}; choose from {', '.join(BENCHMARKS)}")
    return parsed


def main() -> None:
    options = arguments()
    dwell, recordings = options.dwell.resolve(), options.recordings.resolve()
    recordings.mkdir(parents=True, exist_ok=True)
    cpu = Path("/proc/cpuinfo").read_text().partition("model name\t: ")[2].partition("\n")[0]
    print(subprocess.getoutput("perf --version"), f"on {os.cpu_count()} cores of {cpu}")

    # Beside the recordings and not in /tmp, which may be memory: outputs should meet a disk.
    with tempfile.TemporaryDirectory(dir=recordings) as work:
        os.chdir(work)
        bench = Bench(dwell, recordings)
        for benchmark in [BENCHMARKS[name] for name in options.names] or USUAL:
            print(f"\n{benchmark.__name__}: {benchmark.__doc__}", flush=True)
            try:
                benchmark(bench)
            except Failure as failure:
                bench.judge(benchmark.__name__, str(failure), "runs", False)
    print(f"\n{bench.met} met, {len(bench.missed)} missed", *bench.missed, sep="\n  ")
    sys.exit(bool(bench.missed))


main()
