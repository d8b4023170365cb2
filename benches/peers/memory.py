"""Peak memory of the edits by model size, from one file and from shards. Needs Linux or macOS.

Like compare.py, this process imports nothing large.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from compare import BIN, SMOLLM, run

LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
LIMIT = 1.5
# Saves a model as shards, and prints its size in f32.
SHARD = """
import sys, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="auto")
model.save_pretrained(sys.argv[2], max_shard_size="200MB")
print(4 * model.num_parameters() / 1e6)
"""


def shard(model: str, folder: Path) -> float:
    """The tokenizer's files are copied, because transformers would rebuild them."""
    size = float(subprocess.check_output([sys.executable, "-c", SHARD, model, folder]))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        find = f"import huggingface_hub; print(huggingface_hub.hf_hub_download({model!r}, {name!r}))"
        cached = subprocess.check_output([sys.executable, "-c", find], text=True).strip()
        (folder / name).write_bytes(Path(cached).read_bytes())
    return size


def figures(report: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in report.items() if key not in ("seconds", "provenance")}


def measure(model: str, folder: Path) -> bool:
    """Prints a model's rows, and tells whether its edits stay within the limit."""
    shards = folder / model.split("/")[1]
    size, ratios = shard(model, shards), []

    def row(job: str, source: str, flags: str) -> dict[str, Any]:
        command: list[str | Path] = [BIN / "trimtab", *job.split(), "--json", "--quiet", "--model", source]
        done = run([*command, *flags.split()], os.cpu_count() or 1, folder, offline=False)
        form = "one file" if source == model else f"{len(list(shards.glob('*.safetensors')))} shards"
        ratios.append(done.megabytes / size)
        print(f"| {shards.name}, {form} | {size:.0f} | {job} | {done.megabytes:.0f} | {ratios[-1]:.2f} |", end=" ")
        print(f"{done.seconds:.0f} |")
        return figures(done.output)

    row("refusal find", model, "--controls 0 --force --out direction")
    for job, flags in [("eigenshift edit", "--out out"), ("refusal ablate", "--direction direction --out out")]:
        whole = row(job, model, flags)
        if model == LARGER and row(job, str(shards), flags) != whole:
            sys.exit(f"{job} gives another report from shards")
    return max(ratios) <= LIMIT


if __name__ == "__main__":
    print("| Model | MB in f32 | Job | Peak MB | Ratio | Seconds |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        measure(SMOLLM, Path(scratch))
        if not measure(LARGER, Path(scratch)):
            sys.exit(f"a job on {LARGER} took over {LIMIT} times its size in f32")
