"""Time and peak memory of each job beside its Python peer, on one thread and on all. Needs Linux or macOS.

The sides alternate, and each keeps its fastest run and its largest peak. The peer runs in f32, where both must give the
same result, and in bf16 where its job and the CPU allow; the faster counts. Targets are judged on one thread, at our
defaults. This process imports nothing large, because a child's peak memory starts from its parent's.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import compare_endpoint
from compare_jobs import DISTILGPT2, GPT2, GRANITE, SMOLLM, growth_jobs, jobs, prograd_jobs, write_inputs
from race import BIN, PEERS, race, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="run the jobs whose name matches this regular expression")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder)
        if any(re.search(args.only, job.name) for job in prograd_jobs(1)):
            subprocess.check_call([sys.executable, PEERS / "prograd_cases.py", folder])
        if any(re.search(args.only, job.name) for job in growth_jobs(1)):
            subprocess.check_call([sys.executable, PEERS / "growth_cases.py", folder])
        words = [word for job in jobs(1) if re.search(args.only, job.name) for word in job.ours]
        for script, made in [("explain.py", "ebm.json"), ("raters.py", "profiles.csv")]:
            if made in words:
                subprocess.check_call([sys.executable, PEERS / script, "write", folder])
        if shapes := [shape for shape in ("0.5B", "1B") if shape in words]:
            subprocess.check_call([sys.executable, PEERS / "shapes.py", folder, *shapes])
        for model in (model for model in (DISTILGPT2, GPT2, SMOLLM, GRANITE) if model in words):
            run(
                [BIN / "trimtab", "generate", "--model", model, "--prompt", "a", "--max-tokens", "1", "--json"],
                1,
                folder,
                False,
            )
        if "--sae" in words:
            small = f"features train --model {DISTILGPT2} --layer 2 --texts long.jsonl --tokens 4096 --width 1536"
            run(
                [BIN / "trimtab", *small.split(), "--steps", "100", "--out", "sae", "--json"], max(args.threads), folder
            )
        for threads in args.threads:
            limits = run([BIN / "probe", "limits", "-", str(threads), "-"], threads, folder).output
            print(
                f"{threads} threads: {limits['gflops']:.0f} GFLOP/s in f32, {limits['gigabytes_per_second']:.1f} GB/s"
            )
        print("| Job | Threads | Our seconds (f32, bf16) | The peer's | Time ratio | Peak MB, ours / peer | Target |")
        print("|---|---|---|---|---|---|---|")
        for threads in args.threads:
            for job in jobs(threads):
                # How a job grows with its data is judged on one thread.
                if re.search(args.only, job.name) and (threads == 1 or job.agree_on is not None):
                    print(race(job, threads, args.repeats, folder), flush=True)
        if re.search(args.only, "pricing quote"):
            seconds = run(
                [BIN / "trimtab", "pricing", "quote", "--market", "market.json", "--json", "--quiet"], 1, folder
            ).seconds
            verdict = "met" if seconds < 2 else "MISSED"
            print(f"pricing quote, 20 sellers and 10 buyers: {seconds:.2g} s; target 2: {verdict}")
        if re.search(args.only, compare_endpoint.NAME):
            compare_endpoint.compare(folder)


if __name__ == "__main__":
    main()
