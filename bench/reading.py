"""`report` and `script` on recordings made by stock perf."""

import re
from pathlib import Path

from .harness import Bench, Cost, elapsed, medians
from .repeat import write_repeated

FLAT = "report --stdio --no-children -g none --no-inline"
CHILDREN = "report --stdio --children -g none --no-inline"
SCRIPT = "script --no-inline"
TOP = 20


def top_rows(file: str) -> list[str]:
    """The first rows of a report by their words. Tied rows may come in any order."""
    lines = Path(file).read_text(errors="replace").splitlines()
    rows = [line.split() for line in lines if re.match(r" *\d+\.\d+% ", line)]
    # Either tool may cut a very long name.
    return sorted(" ".join(row)[:80] for row in rows[:TOP] if row[0] != rows[TOP][0])


def same_top(bench: Bench, what: str) -> None:
    ours, theirs = top_rows("dwell.txt"), top_rows("perf.txt")
    odd = sorted(set(ours) ^ set(theirs))
    bench.judge(what, "; ".join(odd) or "equal", "equal", bool(ours) and not odd)


def race_report(bench: Bench, command: str, times: int, limit: int) -> None:
    what, command = command, f"{command} -i {bench.recording('fp')}"
    what = what.replace(" --stdio", "").replace(" --no-inline", "")
    ours, perf = (bench.cost(f"{tool} {command}", f"{tool}.txt") for tool in ("dwell", "perf"))
    bench.race(what, ours, perf, times, limit)
    same_top(bench, f"top {TOP} rows, against perf")
    same_for_any_jobs(bench, command)


def same_for_any_jobs(bench: Bench, command: str) -> None:
    one, many = (bench.digest(f"dwell {command} --jobs {jobs}") for jobs in (1, 7))
    bench.agree("output of 1 and 7 jobs", one, many)


def flat(bench: Bench) -> None:
    """a report of self time"""
    race_report(bench, FLAT, 10, 200)
    for tool in ("dwell", "perf"):
        bench.run(f"{tool} {FLAT} -n --sort dso,sym -i fp.data > {tool}.txt")
    same_top(bench, f"top {TOP} by dso and symbol")


def children(bench: Bench) -> None:
    """a report with the time of callees"""
    race_report(bench, CHILDREN, 70, 200)


def graph(bench: Bench) -> None:
    """a report with call graphs"""
    race_report(bench, "report --stdio --no-inline", 20, 300)


def script_cost(bench: Bench, tool: str, recording: str) -> Cost:
    return bench.cost(f"{tool} {SCRIPT} -i {bench.recording(recording)}")


def same_lines(bench: Bench, what: str, command: str) -> None:
    """Samples with equal times may change places, so the lines are sorted."""
    lines = f"{command} | tr -s ' ' | LC_ALL=C sort"
    bench.agree(what, bench.digest(f"dwell {lines}"), bench.digest(f"perf {lines}"))


def script(bench: Bench) -> None:
    """a million stacks as text"""
    ours, perf = (script_cost(bench, tool, "fp") for tool in ("dwell", "perf"))
    bench.race("script", ours, perf, 50, 200)
    jobs = (elapsed(f"dwell {SCRIPT} -i fp.data --jobs {count}") for count in (1, 2))
    one, two = medians(*jobs, rounds=11)
    bench.faster("script, two jobs", two, one, 1.6, "one job")
    same_lines(
        bench, "samples, against perf", f"{SCRIPT} -G -F comm,tid,cpu,time,period,ip -i fp.data"
    )
    same_for_any_jobs(bench, f"{SCRIPT} -i fp.data")


def dwarf(bench: Bench) -> None:
    """unwinding stack copies"""
    ours, perf = (script_cost(bench, tool, "dwarf") for tool in ("dwell", "perf"))
    bench.race("script --no-inline", ours, perf, 25, 200)
    bench.race("script --inline", bench.cost("dwell script --inline -i dwarf.data"), perf, 3, 500)
    # Neither tool's mark for the end of a cut stack is a frame.
    count = r"| grep -Pc '^\t(?!ffffffffffffffff |.*\[truncated\])'"
    found, expected = (
        int(bench.run(f"{t} {SCRIPT} -i dwarf.data {count}")) for t in ("dwell", "perf")
    )
    measured = f"{found / expected:.1%}: {found}, perf {expected}"
    bench.judge("frames, against perf", measured, ">= 99%", found >= 0.99 * expected)
    same_for_any_jobs(bench, "script --inline -i dwarf.data")


def trace(bench: Bench) -> None:
    """tracepoints as text"""
    ours, perf = (script_cost(bench, tool, "trace") for tool in ("dwell", "perf"))
    bench.race("script of tracepoints", ours, perf, 20, 200)
    same_lines(bench, "lines, against perf", "script -i trace.data")


def streams(bench: Bench) -> None:
    """memory on piped and compressed input"""
    writers = {name: f"perf inject -i {bench.recording(name)} -o -" for name in ("fp", "dwarf")}
    # perf 6.1 cannot turn a file of tracepoints into a stream, so these are recorded as one.
    events = "-e sched:sched_switch -e sched:sched_waking"
    writers["trace"] = f"perf record -q -m 4096 -o - {events} -- perf bench sched pipe -l 500000"
    for name, writer in writers.items():
        piped = Path(f"{name}.pipe")
        bench.run(f"{writer} | cat > {piped}")
        cost = bench.cost(f"dwell {SCRIPT} -i -", feed=f"cat {piped}")
        bench.memory(f"script, {name} piped", cost, 200)
        piped.unlink()
    compressed = bench.recording("zstd")
    bench.memory("script, compressed", bench.cost(f"dwell {SCRIPT} -i {compressed}"), 200)
    cost = bench.cost(f"dwell script --inline -i {compressed}")
    bench.memory("script --inline, compressed", cost, 500)


def tenfold(bench: Bench) -> None:
    """the same samples ten times over (needs 3 GB of disk)"""
    write_repeated(Path(bench.recording("fp")), Path("tenfold.data"), 10)
    bench.run("sync tenfold.data")
    for what, command in (("report", "report --stdio --no-inline"), ("script", SCRIPT)):
        once, tenfold = (
            bench.cost(f"dwell {command} -i {name}.data") for name in ("fp", "tenfold")
        )
        growth = tenfold.seconds / once.seconds
        measured = f"{growth:.1f}x: {tenfold.seconds:.3f} s from {once.seconds:.3f} s"
        bench.judge(f"{what}, growth of time", measured, "<= 11x", growth <= 11)
        growth = tenfold.megabytes / once.megabytes
        measured = f"{growth:.1f}x: {tenfold.megabytes:.0f} MB from {once.megabytes:.0f} MB"
        bench.judge(f"{what}, growth of memory", measured, "<= 2x", growth <= 2)
    bench.agree("samples", samples(bench, "tenfold.data"), 10 * samples(bench, "fp.data"))
    Path("tenfold.data").unlink()


def samples(bench: Bench, file: str, tool: str = "dwell") -> int:
    return int(bench.run(f"{tool} script -G -F tid -i {file} | wc -l"))
