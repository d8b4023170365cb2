"""Runs a trimtab command in shards across a Ray cluster, and merges their reports.

    python run_shards.py --shards 8 --report whole.json -- trimtab score --model MODEL --texts /shared/texts.jsonl

Every node needs the command and its input files at the same paths. `{shard}` in an argument becomes the shard's number.
The exit status is that of `trimtab merge`, or 2 if a shard was refused.
"""

import argparse
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import ray

RETRIES = 3
PR_SET_PDEATHSIG = 1


class Killed(Exception):
    """A signal ended the command, as when a node runs out of memory. Ray runs the shard again."""


def die_with_the_worker() -> None:
    """Otherwise the command would outlive a killed worker, and hold the GPU and the files that its retry needs."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def run_shard(command: list[str], folder: str, index: int, count: int) -> bytes:
    """The report of one shard."""
    words = [word.replace("{shard}", str(index)) for word in command] + ["--shard", f"{index}/{count}", "--json"]
    # Vulkan ignores the CUDA_VISIBLE_DEVICES that Ray sets, so the GPU is named.
    if (gpus := ray.get_gpu_ids()) and not any(word.startswith(("--device", "--endpoint")) for word in command):
        words += ["--device", f"wgpu:{gpus[0]}"]
    ended = subprocess.run(
        words,
        cwd=folder if os.path.isdir(folder) else None,
        capture_output=True,
        preexec_fn=die_with_the_worker if sys.platform == "linux" else None,
        check=False,
    )
    if ended.returncode < 0:
        raise Killed(f"shard {index} got signal {-ended.returncode}")
    # With status 1 there is a report, and the merged one says what fell short.
    if ended.returncode > 1:
        raise ValueError(f"shard {index}: {ended.stderr.decode(errors='replace').strip()}")
    return ended.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shards", type=int, required=True)
    parser.add_argument("--address", help="the cluster; by default RAY_ADDRESS, a running local one, or a new one")
    parser.add_argument("--cpus", type=int, default=1, help="the cores of a task, and the threads of its command")
    parser.add_argument("--gpus", type=int, choices=[0, 1], help="the GPUs of a task; by default 1 if there are any")
    parser.add_argument("--report", help="where to save the merged report")
    parser.add_argument("command", nargs="+", help="after --, the command without --shard, --json or --report")
    args = parser.parse_args()
    if args.shards < 1 or any(word.split("=")[0] in ("--shard", "--json", "--report") for word in args.command):
        parser.error("--shards must be at least 1, and the command must have no --shard, --json or --report")

    ray.init(address=args.address)
    gpus = int("GPU" in ray.cluster_resources()) if args.gpus is None else args.gpus
    task = ray.remote(num_cpus=args.cpus, num_gpus=gpus, max_retries=RETRIES, retry_exceptions=[Killed])(run_shard)
    command = args.command + ([] if "--threads" in args.command else ["--threads", str(args.cpus)])
    try:
        reports = ray.get([task.remote(command, os.getcwd(), index, args.shards) for index in range(args.shards)])
    except ray.exceptions.RayError as error:
        print(getattr(error, "cause", error), file=sys.stderr)
        return 2

    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"shard-{index}.json") for index in range(args.shards)]
        for path, report in zip(paths, reports, strict=True):
            path.write_bytes(report)
        return subprocess.call([args.command[0], "merge", *paths, *(["--report", args.report] if args.report else [])])


if __name__ == "__main__":
    sys.exit(main())
