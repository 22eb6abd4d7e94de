"""What recording and counting cost. Only commands started here are watched."""

import os
import re
import statistics
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from .harness import MB, REPEATS, Bench, Failure, elapsed, medians
from .reading import samples

# Medians of one and the same command differ by about this much.
NOISE = 1.02
SOAK_LOOKS = 50
SOAK_CACHE_BYTES = 64 * MB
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
    """memory, descriptors and cache over ten minutes, or SOAK_SECONDS (runs only when named)"""
    seconds = int(os.environ.get("SOAK_SECONDS", 600))
    # The first fifth is for warming up, so the window and the first files fit in it.
    brief = f"{max(seconds // 60, 1)}s"
    jobs = {
        "one file": "record -q --off-cpu -o one/perf.data",
        "flight": f"record -q --wakers --overwrite --window {brief} -o flight/perf.data "
        "--trigger-wait 10ms,run_generated_code --switch-max-files 3",
        "rotation": f"record -q --wakers -z --switch-output={brief} -o rotation/perf.data "
        "--switch-max-files 3 --on-output true",
        "top": f"top --stdio --wakers -d 1 --window {brief}",
    }
    churn, waits = bench.workload("churn"), bench.workload("waits")
    # Looking takes time too, so the commands get twice as long. The recorders end them.
    # One file must remember every binary that it holds, so it gets the same ones over and over.
    steady = ["timeout", str(2 * seconds), "sh", "-c", f"while {waits}; do :; done"]
    bench.run("mkdir one flight rotation")
    with ExitStack() as stack:
        recorders = {}
        for name, words in jobs.items():
            command = steady if name == "one file" else [churn, str(2 * seconds)]
            cache = {"DWELL_CACHE_DIR": f"{name} cache", "DWELL_CACHE_SIZE": str(SOAK_CACHE_BYTES)}
            log = stack.enter_context(open(f"{name}.log", "w"))
            line = ["dwell", *words.split(), "--", *command]
            recorder = subprocess.Popen(line, env=os.environ | cache, stdout=log, stderr=log)
            recorders[name] = stack.enter_context(recorder)
            stack.callback(recorder.terminate)
        looks: dict[str, list[tuple[float, ...]]] = {name: [] for name in jobs}
        for _ in range(SOAK_LOOKS):
            time.sleep(seconds / SOAK_LOOKS)
            for name, recorder in recorders.items():
                if recorder.poll() is not None:
                    raise Failure(f"{name} ended early: {Path(f'{name}.log').read_text()[-300:]}")
                looks[name].append(footprint(recorder.pid, Path(f"{name} cache")))
    for name, series in looks.items():
        memory, heap, descriptors, cached = zip(*series)
        judge_flat(bench, f"{name}, MB", memory)
        print(f"  {'  of which heap':<38} {' '.join(f'{it:.1f}' for it in fifths(heap))}")
        judge_flat(bench, f"{name}, descriptors", descriptors)
        limit = SOAK_CACHE_BYTES / MB
        measured = f"at most {max(cached):.1f} MB"
        bench.judge(f"{name}, cache", measured, f"<= {limit:.0f} MB", max(cached) <= limit)
    for name in ("flight", "rotation"):
        files = sorted(Path(name).iterdir())
        named = "generated_0" in bench.run(
            f"DWELL_CACHE_DIR='{name} cache' dwell script -i {files[-2]}"
        )
        bench.judge(
            f"{name}, files that stay",
            f"{len(files)}, named: {named}",
            "3, named",
            len(files) == 3 and named,
        )


def footprint(pid: int, cache: Path) -> tuple[float, ...]:
    """A process's resident MB, those of its heap, its descriptors, and the MB in its cache."""
    status = Path(f"/proc/{pid}/status").read_text()
    memory, heap = (int(kb) * 1024 for kb in re.findall(r"(?:VmRSS|RssAnon):\s+(\d+)", status))
    # It counts a file with two names once, and complains of one that is evicted meanwhile.
    sizes = subprocess.run(["find", cache, "-type", "f", "-printf", "%i %s\n"], capture_output=True)
    cached = sum(int(line.split()[1]) for line in set(sizes.stdout.splitlines()))
    return memory / MB, heap / MB, len(os.listdir(f"/proc/{pid}/fd")), cached / MB


def fifths(series: Sequence[float]) -> list[float]:
    fifth = len(series) // 5
    return [statistics.median(series[at : at + fifth]) for at in range(0, 5 * fifth, fifth)]


def judge_flat(bench: Bench, what: str, series: Sequence[float]) -> None:
    """Compares the medians of each fifth of the time, but for the first."""
    levels = fifths(series)
    measured = " ".join(f"{level:.0f}" for level in levels)
    bench.judge(f"{what} by fifths", measured, "<= +10%", max(levels[1:]) <= 1.1 * levels[1])
