"""What recording and counting cost. Only commands started here are watched."""

import re
import statistics
import subprocess
import time
from pathlib import Path

from .harness import MB, REPEATS, Bench, Failure, elapsed, medians
from .reading import samples

# Medians of one and the same command differ by about this much.
NOISE = 1.02
SWITCHES = "taskset -c 1 perf bench sched pipe -T -l 200000"


def slowdowns(bench: Bench, alone: str, *watched: str, rounds: int) -> list[float]:
    """Each round has its own baseline, since a virtual machine's speed drifts by the second."""
    ratios = []
    for _ in range(rounds):
        baseline = own_time(bench, alone)
        ratios.append([own_time(bench, command) / baseline for command in watched])
    return [statistics.median(column) for column in zip(*ratios)]


def own_time(bench: Bench, command: str) -> float:
    """The time that a workload measures of itself, which leaves out the profiler's start."""
    return float(re.findall(r"Total time: ([\d.]+)", bench.run(command))[0])


def startup(bench: Bench) -> None:
    """recording and counting a command that does nothing"""
    ours, perf = medians(*(elapsed(f"{tool} record -q -- true") for tool in ("dwell", "perf")))
    bench.faster("record -q -- true", ours, perf, 8)
    ours, perf = medians(elapsed("dwell stat -- true"), elapsed("perf stat -- true"), rounds=31)
    bench.faster("stat -- true", ours, perf, 1)


def stacks(bench: Bench) -> None:
    """unwinding while recording"""
    waits, record = bench.workload("waits"), "record -q -e cpu-clock -F 4000 --call-graph dwarf"
    ours, perf = (
        bench.cost(f"{tool} {record} -o {tool}.data -- {waits}") for tool in ("dwell", "perf")
    )
    bench.memory("record --call-graph dwarf", ours, 200, perf)
    cost = bench.cost(f"dwell record -q --off-cpu -o off.data -- {waits}")
    bench.memory("record --off-cpu", cost, 200)

    count = samples(bench, "dwell.data")
    bench.agree("samples that perf reads", samples(bench, "dwell.data", "perf"), count)
    size = Path("dwell.data").stat().st_size / count
    theirs = Path("perf.data").stat().st_size / samples(bench, "perf.data", "perf")
    bench.judge("bytes a sample", f"{size:.0f}, perf {theirs:.0f}", "< 800", size < 800)
    chains = bench.run("dwell script -F ip,sym -i dwell.data").split("\n\n")
    share = sum("main" in chain.split() for chain in chains) / count
    bench.judge("stacks that reach main", f"{share:.1%}", "> 90%", share > 0.9)

    bench.run(f"dwell {record} -o busy.data -- {bench.workload('fixed_work')} 2 3000")
    lost = re.findall(r"LOST\w* events: +[1-9]\d*", bench.run("perf report --stats -i busy.data"))
    measured = f"{', '.join(lost) or 'none'} in {samples(bench, 'busy.data')} samples"
    bench.judge("lost at 4 kHz on two busy cores", measured, "none", not lost)


def overhead(bench: Bench) -> None:
    """how much a busy program slows down at 4 kHz"""
    spin = f"{bench.workload('fixed_work')} 1 200"
    for graph in ("fp", "dwarf"):
        record = f"record -q -e cpu-clock -F 4000 --call-graph {graph} -o spin.data -- {spin}"
        ours, perf = slowdowns(bench, spin, f"dwell {record}", f"perf {record}", rounds=31)
        measured = f"{ours:.3f}x, perf {perf:.3f}x"
        bench.judge(
            f"slowdown, --call-graph {graph}", measured, "<= perf + 2%", ours <= perf * NOISE
        )


def offcpu(bench: Bench) -> None:
    """how much two threads that do nothing but wake each other slow down"""
    # offcputime cannot start a command, so the command waits for it to attach.
    under_offcputime = f"""
        rm -f go; mkfifo go
        (read -r < go; exec {SWITCHES}) & workload=$!
        offcputime -p $workload > /dev/null & tracer=$!
        until ls -l /proc/$tracer/fd | grep bpf.link > /dev/null || ! kill -0 $tracer; do sleep 0.1; done
        echo > go; wait $workload; kill -INT $tracer; wait $tracer"""
    under_dwell = f"dwell record -q --off-cpu -F 999 -o off.data -- {SWITCHES}"
    ours, peer = slowdowns(bench, SWITCHES, under_dwell, under_offcputime, rounds=15)
    measured = f"{ours:.2f}x, offcputime {peer:.2f}x"
    bench.judge("slowdown, record --off-cpu", measured, "<= 1.6x", ours <= 1.6)
    size = Path("off.data").stat().st_size / MB
    bench.judge("record --off-cpu, size", f"{size:.2f} MB", "< 5 MB", size < 5)


def waits(bench: Bench) -> None:
    """how far the recorded times are from what a program measures of itself"""
    program = bench.workload("waits")
    runs = [errors_of_phases(bench, program) for _ in range(REPEATS)]
    for phase in runs[0]:
        error = statistics.median(run[phase] for run in runs)
        limit = {"burn_cpu": 10, "short_sleeps": 5, "all waits": 3}.get(phase, 2)
        bench.judge(phase, f"{error:+.2%}", f"+-{limit}%", abs(error) <= limit / 100)


def errors_of_phases(bench: Bench, program: str) -> dict[str, float]:
    output = bench.run(f"dwell record -q --off-cpu -o waits.data -- {program}")
    running, blocked, preempted = (
        bench.run(f"dwell data convert --to-folded - --event {event} -i waits.data")
        for event in ("cpu-clock", "offcpu-time", "preempted-time")
    )
    errors, all_found, all_printed = {}, 0, 0
    for phase, kind, printed in sorted(map(str.split, output.splitlines())):
        found = time_under(phase, blocked + preempted if kind == "off" else running)
        errors[phase] = found / int(printed) - 1
        if kind == "off":
            all_found, all_printed = all_found + found, all_printed + int(printed)
    return errors | {"all waits": all_found / all_printed - 1}


def time_under(function: str, folded: str) -> int:
    paths = (line.rsplit(" ", 1) for line in folded.splitlines())
    # hold_lock joins a thread after the sleep that it times.
    return sum(int(ns) for path, ns in paths if function in path.split(";") and "join" not in path)


def soak(bench: Bench) -> None:
    """the recorder's memory over ten minutes (runs only when named)"""
    loop = f"while {bench.workload('waits')}; do :; done > /dev/null"
    words = "dwell record -q --off-cpu -o soak.data -- timeout 610 sh -c".split()
    sizes = []
    with subprocess.Popen([*words, loop]) as recorder:
        for _ in range(10):
            time.sleep(60)
            if recorder.poll() is not None:
                raise Failure("the recorder ended early")
            status = Path(f"/proc/{recorder.pid}/status").read_text()
            sizes.append(int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) * 1024 / MB)
    measured = " ".join(f"{size:.0f}" for size in sizes)
    bench.judge("MB at each minute", measured, "<= +10%", max(sizes) <= 1.1 * sizes[0])
