"""Recordings turned into other files."""

import re
from pathlib import Path

from .harness import MB, Bench
from .reading import script_cost


def flamegraph(bench: Bench) -> None:
    """a flame graph, against the `perf script` that one usually starts from"""
    perf = script_cost(bench, "perf", "fp")
    ours = bench.cost("dwell flamegraph --no-inline -i fp.data -o fp.svg", before="rm -f fp.svg")
    bench.faster("flamegraph", ours.seconds, perf.seconds, 20)
    size = Path("fp.svg").stat().st_size / MB
    bench.judge("flamegraph, size", f"{size:.1f} MB", "< 5 MB", size < 5)
    total = "| awk '{ sum += $NF } END { printf \"%.0f\", sum }'"
    folded = bench.run(f"dwell data convert --to-folded - --no-inline -i fp.data {total}")
    periods = bench.run(f"perf script -G -F period -i fp.data {total}")
    bench.agree("folded total, against perf", int(folded), int(periods))


def ctf(bench: Bench) -> None:
    """tracepoints as a CTF trace"""
    recording = bench.recording("trace")
    ours, perf = (
        bench.cost(
            f"{tool} data convert --to-ctf {tool}.ctf -i {recording}", before=f"rm -rf {tool}.ctf"
        )
        for tool in ("dwell", "perf")
    )
    bench.race("data convert --to-ctf", ours, perf, 40, 100)
    counts = (
        bench.run(f"babeltrace2 {tool}.ctf -c sink.utils.counter -p step=+0")
        for tool in ("dwell", "perf")
    )
    found, expected = (re.findall(r"(\d+) Event message", count) for count in counts)
    bench.agree("events that babeltrace2 reads", found, expected)
    bench.run("rm -r dwell.ctf perf.ctf")


def index(bench: Bench) -> None:
    """indexing, and reading a slice of the result"""
    recording = bench.recording("trace")
    copy = bench.cost(
        f"dd if={recording} of=copy.data bs=1M conv=fsync", before="rm -f copy.data; sync"
    )
    ours = bench.cost(
        f"dwell data index -i {recording} -o indexed.data", before="rm -f indexed.data; sync"
    )
    ratio = ours.seconds / copy.seconds
    measured = f"{ratio:.1f}x: {ours.seconds:.3f} s, synced copy {copy.seconds:.3f} s"
    bench.judge("data index", measured, "<= 3x", ratio <= 3)
    bench.memory("data index", ours, 200)

    whole, part = (
        bench.cost(f"dwell script -i indexed.data {time}") for time in ("", "--time 50%-51%")
    )
    bench.faster("script --time 50%-51%", part.seconds, whole.seconds, 10, "all")
    before, after = (
        bench.digest(f"dwell script -i {file} | LC_ALL=C sort")
        for file in (recording, "indexed.data")
    )
    bench.agree("lines before and after", after, before)
    bench.run("rm copy.data indexed.data")
