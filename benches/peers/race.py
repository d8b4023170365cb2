"""Runs one job on both sides, and judges it against its target. It imports nothing large; compare.py says why."""

import functools
import json
import math
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BIN = Path(os.environ["TRIMTAB_BIN"])
PEERS = Path(__file__).parent
# A job that has run this long is not repeated.
REPEAT_SECONDS = 60
Command = list[str | Path]


@dataclass
class Job:
    name: str
    ours: Command
    peer: Command
    max_time: float = 1 / 2
    max_memory: float = math.inf
    # The report key on which both sides must agree, or "" for all that the peer prints.
    # Jobs with `result` time themselves, without loading.
    agree_on: str | None = "result"
    tolerance: float = 1e-3
    # How the peer runs in bf16, as in timed.py, if it can.
    lower: str | None = None
    # Whether the peer is timed as a whole process, as ours is.
    counts_imports: bool = False


@dataclass
class Run:
    seconds: float
    megabytes: float
    output: Any


def run(command: Command, threads: int, folder: Path, offline: bool = True) -> Run:
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "RAYON_NUM_THREADS": str(threads)}
    # Neither side waits on the network, and no helper thread gets a core of its own.
    environment |= {"HF_HUB_OFFLINE": "1"} if offline else {}
    pin = ["taskset", "-c", str(max(os.sched_getaffinity(0)))] if threads == 1 and sys.platform == "linux" else []
    shutil.rmtree(folder / "out", ignore_errors=True)
    os.sync()
    started = time.perf_counter()
    with subprocess.Popen([*pin, *command], stdout=subprocess.PIPE, env=environment, cwd=folder) as child:
        assert child.stdout
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{command} failed")
    output = json.loads(printed)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    seconds = output.pop("seconds") if "result" in output else output.pop("seconds_without_imports", seconds)
    return Run(seconds, megabytes, output)


def agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    if isinstance(theirs, dict):
        return all(agree(ours[key], value, tolerance) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(agree(a, b, tolerance) for a, b in zip(ours, theirs, strict=True))
    return ours == theirs if isinstance(theirs, int) else math.isclose(ours, theirs, rel_tol=tolerance)


@functools.cache
def has_bf16_products() -> bool:
    """Without them PyTorch takes over ten times as long in bf16, except to decode, which is bound by reading."""
    question = "import torch; print(torch.ops.mkldnn._is_mkldnn_bf16_supported())"
    return subprocess.check_output([sys.executable, "-c", question], text=True).strip() == "True"


def commands(job: Job) -> dict[str, Command]:
    """Each way in which the two sides run."""
    if job.agree_on is None or job.counts_imports:
        return {"ours": job.ours, "peer": job.peer}
    tries_bf16 = job.lower is not None and (job.name.startswith("decode") or has_bf16_products())
    if job.agree_on == "result":
        lower = {"ours bf16": [*job.ours, "bf16"], "peer bf16": [*job.peer, "bf16"]}
        return {"ours": job.ours, "peer": job.peer} | (lower if tries_bf16 else {})
    timed: Command = [job.peer[0], PEERS / "timed.py"]
    ways: dict[str, Command] = {"ours": job.ours, "peer": [*timed, "f32", *job.peer[1:]]}
    if job.lower and tries_bf16:
        ways |= {"ours bf16": [*job.ours, "--precision", "bf16"], "peer bf16": [*timed, job.lower, *job.peer[1:]]}
    return ways


def race(job: Job, threads: int, repeats: int, folder: Path) -> str:
    ways = commands(job)
    runs: dict[str, list[Run]] = {way: [] for way in ways}
    deadline = time.perf_counter() + REPEAT_SECONDS
    while not runs["ours"] or (len(runs["ours"]) < repeats and time.perf_counter() < deadline):
        for way, command in ways.items():
            runs[way].append(run(command, threads, folder))
    ours, theirs = (
        runs[way][0].output[job.agree_on] if job.agree_on else runs[way][0].output for way in ("ours", "peer")
    )
    if job.agree_on is not None and not agree(ours, theirs, job.tolerance):
        sys.exit(f"{job.name}: the two sides disagree, so they did not do the same work")
    seconds = {way: min(run.seconds for run in done) for way, done in runs.items()}
    best = min((way for way in ways if way.startswith("peer")), key=seconds.__getitem__)
    memory = [max(run.megabytes for run in runs[way]) for way in ("ours", best)]
    met = seconds["ours"] / seconds[best] <= job.max_time and memory[0] / memory[1] <= job.max_memory
    target = f"time {job.max_time:.2f}" + (f", memory {job.max_memory}" if job.max_memory < math.inf else "")
    sides = [[seconds[way] for way in ways if way.startswith(side)] for side in ("ours", "peer")]
    cells = [job.name, str(threads), *(", ".join(f"{value:.3g}" for value in side) for side in sides)]
    cells += [", ".join(f"{value / seconds[best]:.3g}" for value in sides[0]), f"{memory[0]:.0f} / {memory[1]:.0f}"]
    return f"| {' | '.join(cells)} | {f'{target}: ' + ('met' if met else 'MISSED') if threads == 1 else ''} |"
