"""Running, timing and judging."""

import os
import shlex
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
MB = 1_000_000

# A job is repeated for its median until it has used this much time, so slow ones run once.
REPEAT_SECONDS = 4
REPEATS = 5


class Failure(Exception):
    """A command failed, so its benchmark cannot go on."""


@dataclass
class Cost:
    seconds: float
    # The peak resident size, mapped file pages included.
    megabytes: float


def medians(*jobs: Callable[[], float], rounds: int = REPEATS) -> list[float]:
    """The jobs take turns, so that a change in the machine's mood touches them alike."""
    results = [[job() for job in jobs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results)]


def elapsed(command: str) -> Callable[[], float]:
    """Times a command without a shell around it, which would show in a short one."""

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


class Bench:
    """Runs shell commands in the current directory, where `dwell` is the binary to time."""

    def __init__(self, dwell: Path, recordings: Path) -> None:
        self.recordings = recordings
        self.met = 0
        self.missed: list[str] = []
        self.costs: dict[str, Cost] = {}
        Path("bin").mkdir()
        Path("bin/dwell").symlink_to(dwell)
        os.environ["PATH"] = f"{Path.cwd()}/bin:{os.environ['PATH']}:/usr/sbin"
        # Both tools keep their caches here, and neither may ask a server for symbols.
        os.environ["PERF_BUILDID_DIR"] = f"{Path.cwd()}/perf-cache"
        os.environ["DWELL_CACHE_DIR"] = f"{Path.cwd()}/dwell-cache"
        os.environ.pop("DEBUGINFOD_URLS", None)

    def recording(self, name: str) -> str:
        """The file of one of the inputs, recorded if need be and read into the page cache."""
        link = Path(f"{name}.data")
        if not (self.recordings / link).exists():
            print(f"  recording {link}", flush=True)
            self.run(shlex.join([str(HERE / "make-recordings"), str(self.recordings), name]))
        if not link.exists():
            link.symlink_to(self.recordings / link)
        for jit_map in self.recordings.glob("perf-*.map"):
            if not Path("/tmp", jit_map.name).exists():
                shutil.copy2(jit_map, "/tmp")
        self.run(f"cat {link} > /dev/null")
        return str(link)

    def workload(self, name: str) -> str:
        source = shlex.quote(str(HERE.parent / "workloads" / f"{name}.c"))
        self.run(f"cc -O2 -g -pthread {source} -o {name}")
        return f"./{name}"

    def run(self, command: str) -> str:
        """What the command prints."""
        words = ["bash", "-e", "-o", "pipefail", "-c", command]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode != 0:
            said = done.stderr[-500:].decode(errors="replace").strip()
            raise Failure(f"`{command}` exited with {done.returncode}: {said}")
        return done.stdout.decode(errors="replace")

    def cost(
        self, command: str, output: str = "/dev/null", feed: str = "", before: str = ""
    ) -> Cost:
        """The median time and the highest peak of one simple command, measured once a run.

        `feed` is piped into the command, and `before` prepares each repeat, untimed.
        """
        line = f"/usr/bin/time -f %M -o peak {command} > {output}"
        line = f"{feed} | {line}" if feed else line
        if line not in self.costs:
            times: list[float] = []
            peak = 0
            while len(times) < REPEATS and sum(times) < REPEAT_SECONDS:
                self.run(before)
                start = time.perf_counter()
                self.run(line)
                times.append(time.perf_counter() - start)
                peak = max(peak, int(Path("peak").read_text()))
            self.costs[line] = Cost(statistics.median(times), peak * 1024 / MB)
        return self.costs[line]

    def digest(self, command: str) -> str:
        """A checksum of what the command prints, which may be gigabytes."""
        return self.run(f"{command} | cksum").strip()

    def judge(self, what: str, measured: str, target: str, met: bool) -> None:
        print(f"  {what:<38} {measured:<44} {target:<12} {'ok' if met else 'MISSED'}", flush=True)
        if met:
            self.met += 1
        else:
            self.missed.append(f"{what}: {measured}")

    def faster(
        self, what: str, ours: float, theirs: float, times: float, peer: str = "perf"
    ) -> None:
        measured = f"{theirs / ours:.1f}x: {ours:.3f} s, {peer} {theirs:.3f} s"
        self.judge(what, measured, f">= {times}x", theirs / ours >= times)

    def memory(self, what: str, ours: Cost, limit: int, perf: Cost | None = None) -> None:
        measured = f"{ours.megabytes:.0f} MB" + (f", perf {perf.megabytes:.0f} MB" if perf else "")
        self.judge(f"{what}, memory", measured, f"<= {limit} MB", ours.megabytes <= limit)

    def race(self, what: str, ours: Cost, perf: Cost, times: int, limit: int) -> None:
        self.faster(what, ours.seconds, perf.seconds, times)
        self.memory(what, ours, limit, perf)

    def agree(self, what: str, ours: object, theirs: object) -> None:
        """Two empty answers prove nothing, so they do not count as equal."""
        equal = bool(ours) and ours == theirs
        self.judge(what, "equal" if equal else f"{ours} against {theirs}", "equal", equal)
