"""Each whole job on a GPU beside PyTorch in bf16, on Llama shapes with random weights: `compare --device`.

Our first run of a job starts with an empty cache, so it compiles and tunes its kernels. It is given apart from the
later ones, of which each side keeps its fastest. Like compare.py, this process imports nothing large.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compare_jobs import LENIENT, write_token_inputs
from race import BIN, PEERS, Command, Job, agree, run

# Both sides round to 16 bits, each in its own places.
TOLERANCE = 0.02


def jobs(shape: str, device: str, threads: int) -> Iterator[Job]:
    """Greedy tokens and directions are not compared, since under random weights rounding decides them."""
    for name, inputs, agree_on in [
        ("score 16 x 128 tokens", "score-16", "result"),
        ("decode 64 tokens", "decode", None),
    ]:
        args = [name.split()[0], shape, str(threads), f"{inputs}.json"]
        peer: Command = [sys.executable, PEERS / "runtime.py", *args, "bf16"]
        probe: Command = [BIN / "probe", *args, *([] if device == "cpu" else [device])]
        yield Job(f"{name}, {shape}", probe, peer, 1.25, agree_on=agree_on)
    flags = ["--model", shape, "--out", "out", "--threads", str(threads)]
    ours: Command = [BIN / "trimtab", "--json", "--quiet", "--device", device]
    timed: Command = [sys.executable, PEERS / "timed.py", "bf16"]
    edit: Command = [*ours, "eigenshift", "edit", "--no-chat", *flags]
    yield Job(
        f"eigenshift edit, {shape}", edit, [*timed, PEERS / "whole_word.py", *flags], 1, agree_on="perplexity_before"
    )
    find: Command = [*ours, "refusal", "find", *flags, *LENIENT]
    yield Job(f"refusal find, {shape}", find, [*timed, PEERS / "refusal.py", *flags, "--lenient"], 1, agree_on=None)


def race(job: Job, threads: int, repeats: int, folder: Path) -> str:
    shutil.rmtree(folder / "cache", ignore_errors=True)
    first = run(job.ours, threads, folder)
    rounds = [[run(command, threads, folder) for command in (job.ours, job.peer)] for _ in range(repeats)]
    if job.agree_on and not agree(first.output[job.agree_on], rounds[0][1].output[job.agree_on], TOLERANCE):
        sys.exit(f"{job.name}: the two sides disagree, so they did not do the same work")
    ours, theirs = (min(runs[side].seconds for runs in rounds) for side in (0, 1))
    verdict = "met" if ours / theirs <= job.max_time else "MISSED"
    seconds = [first.output.get("first_seconds", first.seconds), ours, theirs]
    cells = [job.name, *(f"{value:.3g}" for value in seconds), f"{ours / theirs:.2f}", f"{job.max_time}: {verdict}"]
    return f"| {' | '.join(cells)} |"


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True, help="as the command takes it")
    parser.add_argument("--peer-device", default="cuda", help="the same GPU, as PyTorch names it")
    parser.add_argument("--shapes", nargs="+", default=["1B", "8B"], help="`tiny` tries this script without a GPU")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", default="", help="run the jobs whose name matches this regular expression")
    args, threads = parser.parse_args(), os.cpu_count() or 1
    os.environ["PEER_DEVICE"] = args.peer_device
    subprocess.check_call([BIN / "trimtab", "devices"])
    subprocess.check_call([sys.executable, PEERS / "shapes.py", folder, *args.shapes])
    write_token_inputs(folder)
    # Tuning results and the drivers' compiled kernels are kept here on Linux.
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    print("| Job | Our first run, seconds | Later runs | PyTorch | Time ratio | Target |\n|---|---|---|---|---|---|")
    for job in (job for shape in args.shapes for job in jobs(shape, args.device, threads)):
        if re.search(args.only, job.name):
            print(race(job, threads, args.repeats, folder), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
