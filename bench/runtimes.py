"""What the frames of a language cost the program that has them, and the programs that have none."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from .harness import HERE, Bench
from .switching import SWITCH_ROUNDS, slowdown

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SPY = CACHE / "dwell-tests/py-spy/bin/py-spy"


def python(bench: Bench) -> None:
    """the running phase of layers.py under --off-cpu and under py-spy, and a native program"""

    def own_time(command: str, figure: str = r"parse_rows each (\d+)") -> Callable[[], float]:
        return lambda: float(re.findall(figure, bench.run(command))[0])

    program = f"/usr/bin/python3 {HERE.parent}/workloads/layers.py"
    record = "dwell record -q --off-cpu -o layers.data"
    ratio = slowdown(own_time(program), own_time(f"{record} -- {program}"), rounds=21)
    bench.judge("slowdown of parse_rows, at 4 kHz", f"{ratio:.2f}x", "<= 1.1x", ratio <= 1.1)
    for flags in ("--rate 100", "--rate 100 --native", "--rate 4000"):
        # It fails whenever the program ends before it has noticed.
        spied = f"{SPY} record --idle {flags} -f raw -o spied.txt -- {program} || test -s spied.txt"
        ratio = slowdown(own_time(program), own_time(spied), rounds=5)
        bench.judge(f"py-spy {flags}", f"{ratio:.2f}x", "none", True)

    native = f"taskset -c 1 {bench.workload('deep_switch')} {SWITCH_ROUNDS} 60"
    without = own_time(f"{record} --no-runtime-frames -- {native}", r"\d+")
    ratio = slowdown(without, own_time(f"{record} -- {native}", r"\d+"), rounds=15)
    bench.judge("native, against --no-runtime-frames", f"{ratio:.2f}x", "<= 1.03x", ratio <= 1.03)
