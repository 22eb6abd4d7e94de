"""What the systemd unit costs the service that it records."""

import re
import signal
import subprocess
from pathlib import Path

from .harness import HERE, Bench, Failure
from .switching import postgres, slowdown

ROUNDS = 21
SECONDS = 2
# The recorder takes about two seconds to learn the server's code.
WARM_UP_SECONDS = 3


def unit_flags() -> dict[str, str]:
    """The flags of each mode in the unit, without its target and its output."""
    text = (HERE.parent / "packaging/dwell@.service").read_text()
    flags = re.findall(r"^ExecStart=\S+ record -G \S+ (.*) \$FLAGS", text, re.MULTILINE)[0]
    flags = flags.replace("${FREQUENCY}", re.findall(r"FREQUENCY=(\d+)", text)[0])
    rotation, flight = re.findall(r'Environment="MODE=(.*)"', text)
    modes = {"rotation": rotation, "flight recorder": flight}
    return {name: flags.replace("$MODE", mode) for name, mode in modes.items()}


def unit(bench: Bench) -> None:
    """a saturated PostgreSQL under the unit's settings, with -p in place of its cgroup"""
    with postgres(bench) as (pid, pgbench):

        def seconds_each() -> float:
            said = bench.run(f"{pgbench} -n -S -c 8 -j 2 -T {SECONDS} postgres")
            return 1 / float(re.findall(r"tps = ([\d.]+)", said)[0])

        for name, flags in unit_flags().items():

            def recorded(flags: str = flags) -> float:
                """A recorder that runs for months has long since started."""
                bench.run("rm -rf unit; mkdir unit; mkfifo unit/ctl unit/ack")
                line = f"dwell record -q {flags} --descendants -p {pid} -o unit/perf.data"
                words = [*line.split(), "--control", "fifo:unit/ctl,unit/ack"]
                with subprocess.Popen(words, stderr=subprocess.DEVNULL) as recorder:
                    try:
                        ask = "exec 3<> unit/ctl 4<> unit/ack; echo {} >&3; timeout 60 head -c5 <&4"
                        bench.run(ask.format("ping"))
                        bench.run(f"{pgbench} -n -S -c 8 -j 2 -T {WARM_UP_SECONDS} postgres")
                        seconds = seconds_each()
                        bench.run(ask.format("snapshot"))
                    finally:
                        recorder.send_signal(signal.SIGTERM)
                if not any(file.stat().st_size > 50_000 for file in Path("unit").iterdir()):
                    raise Failure(f"`{line}` recorded next to nothing")
                return seconds

            ratio = slowdown(seconds_each, recorded, ROUNDS)
            bench.judge(f"slowdown, {name}", f"{ratio:.2f}x", "<= 1.1x", ratio <= 1.1)
