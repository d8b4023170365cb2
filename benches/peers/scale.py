"""Runs each command that has shards on a local Ray cluster, kills a worker in mid-run, and checks the figures."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ray.cluster_utils import Cluster

from checks import BIN, DISTILGPT2, SMOLLM, SST2, TASK, check, failures, trimtab

ROOT = Path(__file__).parents[2]
SHARDS = 4
# These say how a run went, and not what it found.
NOT_FIGURES = ("seconds", "warnings", "requests")


def shard_processes(folder: Path) -> list[tuple[int, int]]:
    """Each running shard that works in `folder`, and the Ray worker that started it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder and b"\0--shard\0" in (process / "cmdline").read_bytes():
                parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
                found.append((int(process.name), int(parent)))
        except OSError:
            continue
    return found


def check_job(address: str, folder: Path, job: list[str], own_files: list[str]) -> None:
    print(" ".join(job))
    whole = trimtab(*job, "--quiet", may_miss=True)
    merged = folder / "merged.json"
    merged.unlink(missing_ok=True)
    flags = ["--address", address, "--shards", str(SHARDS), "--report", str(merged), "--", str(BIN / "trimtab")]
    command = [sys.executable, str(ROOT / "examples/ray/run_shards.py"), *flags, *job, *own_files]
    started: set[int] = set()
    killed = 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            running = shard_processes(folder)
            # The first shards are done or far along once a later one has started.
            started |= {process for process, _ in running}
            if running and len(started) > 2 and not killed:
                os.kill(min(running)[1], signal.SIGKILL)
                killed += 1
            time.sleep(0.02)
    check("distance from one killed worker", abs(killed - 1), 0)
    check(f"distance from {SHARDS + 1} shards started, the retry included", abs(len(started) - SHARDS - 1), 0)
    ours = json.loads(merged.read_text())
    differing = [
        key for key in whole.keys() | ours.keys() if key not in NOT_FIGURES and whole.get(key) != ours.get(key)
    ]
    check(f"keys of the merged report that differ {differing or ''}".strip(), len(differing), 0)


def main() -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "num_gpus": 0, "include_dashboard": False})
    try:
        cluster.add_node(num_cpus=1, num_gpus=0)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve()
            prompts = folder / "prompts.jsonl"
            lines = (ROOT / "crates/trimtab-core/data/decline.jsonl").read_text().splitlines(keepends=True)
            prompts.write_text("".join(lines[::4]))
            contrast = f"contrast run --model {SMOLLM} --reply-tokens 12 --temperature 0.7 --seed 5 --prompts"
            sample = f"hedge sample --model {DISTILGPT2} --reward {SST2} --method bop --mu 3 --prompts"
            for job, own_files in [
                ([*contrast.split(), str(prompts)], ["--replies", "replies-{shard}.jsonl"]),
                ([*sample.split(), str(prompts)], ["--log", "log-{shard}.jsonl", "--resume"]),
                (["score", "--model", SMOLLM, "--texts", str(ROOT / "crates/trimtab-contrast/data/corpus.jsonl")], []),
                (["eval", "--model", SMOLLM, "--against", DISTILGPT2, "--tasks", str(TASK)], []),
            ]:
                check_job(cluster.address, folder, job, own_files)
    finally:
        cluster.shutdown()
    print(f"{len(failures)} checks failed" if failures else "Every check passed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
