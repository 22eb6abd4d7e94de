"""What recording and counting cost. Only commands started here are watched."""

import re
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .harness import MB, Bench, Failure
from .reading import samples

ROUNDS = 5
# Medians of one and the same command differ by about this much.
NOISE = 1.02
SWITCHES = "taskset -c 1 perf bench sched pipe -T -l 200000"


def medians(*jobs: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    """The jobs take turns, so that a change in the machine's mood touches them alike."""
    results = [[job() for job in jobs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results)]


def elapsed(command: str) -> Callable[[], float]:
    """Times a command so short that a shell around it would show."""

    def job() -> float:
        start = time.perf_counter()
        # Into a pipe, perf would stream its recording instead of writing the file.
        done = subprocess.run(
            command.split(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        if done.returncode != 0:
            raise Failure(f"`{command}` failed: {done.stderr.strip()}")
        return time.perf_counter() - start

    return job


def own_time(bench: Bench, command: str) -> Callable[[], float]:
    """The time that a workload measures of itself, which leaves out the profiler's start."""
    return lambda: float(re.findall(r"Total time: ([\d.]+)", bench.run(command))[0])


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
    spin = f"{bench.workload('fixed_work')} 1 700"
    for graph in ("fp", "dwarf"):
        record = f"record -q -e cpu-clock -F 4000 --call-graph {graph} -o spin.data -- {spin}"
        commands = (spin, f"dwell {record}", f"perf {record}")
        alone, ours, perf = medians(*(own_time(bench, command) for command in commands))
        measured = f"{ours / alone:.3f}x, perf {perf / alone:.3f}x"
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
    commands = (
        SWITCHES,
        f"dwell record -q --off-cpu -F 999 -o off.data -- {SWITCHES}",
        under_offcputime,
    )
    alone, ours, peer = medians(*(own_time(bench, command) for command in commands))
    measured = f"{ours / alone:.2f}x of {alone:.3f} s, offcputime {peer / alone:.2f}x"
    bench.judge("slowdown, record --off-cpu", measured, "<= 1.6x", ours <= 1.6 * alone)
    size = Path("off.data").stat().st_size / MB
    bench.judge("record --off-cpu, size", f"{size:.2f} MB", "< 5 MB", size < 5)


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
