"""Peak memory and time of a bf16 Llama of 0.5 billion parameters, resident and streamed. Needs Linux or macOS.

Like compare.py, this process imports nothing large.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from race import BIN, PEERS, Run, run

CAP = 350
# The most that `score` may hold, over the size of the file; and the most that it may take streamed, over resident.
MAX_MEMORY, MAX_SLOWDOWN = 1.2, 1.3
SCORE_REPEATS = 3


def figures(report: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in report.items() if key != "seconds"}


def both_ways(job: str, folder: Path, repeats: int) -> list[Run]:
    """The fastest resident run and the fastest streamed one, with their largest peaks. Results must be equal."""
    command: list[str | Path] = [BIN / "trimtab", *job.split(), "--json", "--quiet", "--model", "0.5B"]
    runs: list[list[Run]] = [[], []]
    weights = []
    for _ in range(repeats):
        for done, flags in zip(runs, ([], ["--max-memory", f"{CAP}MB"]), strict=True):
            done.append(run([*command, *flags], os.cpu_count() or 1, folder))
            weights += [subprocess.check_output(["cksum", path]) for path in folder.glob("out/*.safetensors")]
    if figures(runs[0][0].output) != figures(runs[1][0].output) or len(set(weights)) > 1:
        sys.exit(f"{job} gives another result when it is streamed")
    best = [Run(min(run.seconds for run in done), max(run.megabytes for run in done), None) for done in runs]
    print(
        f"| {job.split(' --')[0]} | " + " | ".join(f"{run.megabytes:.0f} MB, {run.seconds:.1f} s" for run in best), "|"
    )
    return best


def main(folder: Path) -> None:
    subprocess.check_call([sys.executable, PEERS / "shapes.py", folder, "0.5B"])
    data = json.loads((PEERS.parents[1] / "crates/trimtab-eigenshift/data/insults.json").read_text())
    (folder / "texts.txt").write_text("\n".join(data["clean_prose"]))
    size = (folder / "0.5B/model.safetensors").stat().st_size / 1e6
    print(f"The file has {size:.0f} MB.\n| Job | Resident | Under --max-memory {CAP}MB |\n|---|---|---|")
    resident, streamed = both_ways("score --texts texts.txt", folder, SCORE_REPEATS)
    _, edit = both_ways("eigenshift edit --out out", folder, 1)
    if resident.megabytes > MAX_MEMORY * size or max(streamed.megabytes, edit.megabytes) >= CAP:
        sys.exit("a job took too much memory")
    if streamed.seconds > MAX_SLOWDOWN * resident.seconds:
        sys.exit("streaming slows `score` down too much")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
