"""How reading scales: with cores that this machine may lack, with awkward shapes, past memory."""

import re
import shlex
import statistics
from pathlib import Path

from .harness import HERE, REPEATS, Bench, elapsed, medians
from .reading import CHILDREN, FLAT, SCRIPT
from .repeat import write_repeated

JOBS = [("fp", FLAT), ("fp", CHILDREN), ("fp", SCRIPT), ("dwarf", SCRIPT), ("trace", SCRIPT)]
MANY_JOBS = 64


def title(name: str, command: str) -> str:
    return f"{name}, {re.sub(r' --stdio| --no-inline| -g none', '', command)}"


def serial_share(bench: Bench, command: str, runs: int = REPEATS) -> float:
    """Of the CPU time: what is done under a lock, or by the main thread alone."""
    shares = []
    for _ in range(runs):
        said = bench.run(f"DWELL_TEST_SERIAL=1 dwell {command} --jobs 2 2>&1 > /dev/null")
        alone, whole = re.findall(r"serial: (\d+) of (\d+) ns", said)[0]
        shares.append(int(alone) / int(whole))
    return statistics.median(shares)


def speed_ups(share: float) -> str:
    few, many = (1 / (share + (1 - share) / cores) for cores in (16, 64))
    return f"{share:.1%}: {few:.1f}x on 16 cores, {many:.1f}x on 64"


def serial(bench: Bench) -> None:
    """the share of CPU time that is serial, and the speed-up that it allows"""
    for name, command in JOBS:
        plain, indexed = bench.recording(name), f"{name}.indexed"
        bench.run(f"test -e {indexed} || dwell data index -i {plain} -o {indexed}")
        for what, file, limit in (
            (title(name, command), plain, 0.05),
            ("  indexed", indexed, 0.02),
        ):
            share = serial_share(bench, f"{command} -i {file}")
            bench.judge(what, speed_ups(share), f"< {limit:.0%}", share < limit)
    bench.run("rm ./*.indexed")


def jobs(bench: Bench) -> None:
    """the memory of each added job"""
    for name, command in JOBS:
        line = f"dwell {command} -i {bench.recording(name)} --jobs"
        two, many = (bench.cost(f"{line} {count}").megabytes for count in (2, MANY_JOBS))
        each = (many - two) / (MANY_JOBS - 2)
        measured = f"{each:.1f} MB: {many:.0f} MB with {MANY_JOBS}, {two:.0f} MB with 2"
        bench.judge(title(name, command), measured, "<= 8 MB", each <= 8)
        digests = (bench.digest(f"{line} {count}") for count in (1, MANY_JOBS))
        bench.agree(f"  output of 1 and {MANY_JOBS} jobs", *digests)


def shape(bench: Bench, kind: str, count: int) -> str:
    file = bench.recordings / f"{kind}-{count}.data"
    if not file.exists():
        partial = file.with_suffix(".partial")
        bench.run(shlex.join([str(HERE / "make-shape"), kind, str(count), str(partial)]))
        partial.rename(file)
    return bench.recording(file.stem)


def judge_growth(bench: Bench, what: str, small: float, large: float, limit: int) -> None:
    measured = f"{large / small:.1f}x: {large:.3f} s against {small:.3f} s"
    bench.judge(what, measured, f"<= {limit}x", large / small <= limit)


def shapes(bench: Bench) -> None:
    """many maps, deep stacks, and stacks that never repeat"""
    report = "dwell report --stdio -i"
    few, many = medians(
        *(elapsed(f"{report} {shape(bench, 'maps', n)}") for n in (20_000, 200_000))
    )
    judge_growth(bench, "ten times the maps", few, many, 12)
    deep = shape(bench, "deep", 2000)
    wall, trees = medians(elapsed(f"{report} {deep} --wall"), elapsed(f"{report} {deep}"))
    judge_growth(bench, "deep stacks, against --wall", wall, trees, 5)

    tenth, distinct = (shape(bench, "distinct", count) for count in (200_000, 2_000_000))
    bench.memory("distinct stacks, report", bench.cost(f"{report} {distinct}"), 600)
    bench.memory(
        "distinct stacks, flamegraph", bench.cost(f"dwell flamegraph -o - -i {distinct}"), 600
    )
    compared = bench.cost(f"dwell flamegraph -o - -i {distinct} --diff {distinct}")
    bench.memory("the same with --diff", compared, 3 * 600)
    judge_export(bench, "firefox", tenth, distinct)


def judge_export(bench: Bench, kind: str, tenth: str, whole: str) -> None:
    command = f"data convert --no-inline --to-{kind} - -i"
    small, large = (bench.cost(f"dwell {command} {file}") for file in (tenth, whole))
    judge_growth(bench, f"ten times the input, to {kind}", small.seconds, large.seconds, 12)
    share = serial_share(bench, f"{command} {whole}", 1)
    measured = f"{speed_ups(share)}; {large.megabytes:.0f} MB"
    bench.judge("  serial share", measured, "< 20%", share < 0.2)


def large(bench: Bench) -> None:
    """ten million samples: to Parquet, and from the disk (needs 3 GB of it)"""
    file = Path("large.data")
    write_repeated(Path(bench.recording("fp")), file, 10)
    bench.run(f"sync {file}")
    judge_export(bench, "parquet", "fp.data", str(file))

    # This limit leaves the page cache out. A test in the guest has a cgroup's, which counts it.
    report = f"prlimit --data={file.stat().st_size // 3} dwell {FLAT}"
    evict = f"dd if={file} iflag=nocache count=0 status=none"
    disk, ours = (bench.cost(f"{job} {file}", before=evict) for job in ("cat", f"{report} -i"))
    warm = bench.cost(f"{report} --input {file}")
    floor = max(disk.seconds, warm.seconds)
    measured = f"{ours.seconds:.2f} s, cat {disk.seconds:.2f} s, from memory {warm.seconds:.2f} s"
    bench.judge("report from the disk", measured, "<= 1.5x both", ours.seconds <= 1.5 * floor)
    bench.memory("report from the disk", ours, 200)
    file.unlink()
