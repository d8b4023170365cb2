"""Writes the inputs on which `compare` checks that ten times the input takes about ten times as long."""

import gzip
import json
import shutil
import sys
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures/checkpoints"


def write_logs(folder: Path, prompts: int) -> None:
    """The CSV log of so many prompts, in each other form."""
    source = folder / f"{prompts}.csv"
    table = pd.read_csv(source)
    table.to_json(source.with_suffix(".jsonl"), orient="records", lines=True)
    table.to_json(source.with_suffix(".json"), orient="records")
    table.to_parquet(source.with_suffix(".parquet"))
    source.with_suffix(".csv.gz").write_bytes(gzip.compress(source.read_bytes(), compresslevel=1))


def write_texts(folder: Path, times: int) -> None:
    header, *rows = (ROOT / "examples/data/comments.csv").read_text().splitlines()
    (folder / f"comments-{times}.csv").write_text("\n".join([header, *rows * 200 * times]))
    words = ["fool", "idiot", "jerk", "liar", *(f"word{number}" for number in range(5000 * times))]
    (folder / f"words-{times}.txt").write_text("\n".join(words))


def write_models(folder: Path) -> None:
    """The tiny GPT-2, and the tiny Mistral (window 8) with a long context and no end token."""
    shutil.copytree(FIXTURES / "gpt2", folder / "tiny-gpt2")
    mistral = Path(shutil.copytree(FIXTURES / "mistral", folder / "tiny-mistral"))
    (mistral / "generation_config.json").unlink()
    config = json.loads((mistral / "config.json").read_text())
    (mistral / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 20_000, "eos_token_id": None}))
    (folder / "prompts.txt").write_text("the river\nthe hills\na road\none day\n")


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    write_models(scratch)
    for factor in (1, 10):
        write_logs(scratch, 1000 * factor)
        write_texts(scratch, factor)
