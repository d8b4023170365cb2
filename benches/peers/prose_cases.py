"""Inputs for `features` and `pricing`, cut from the model-written prose that the repository has."""

import json
import random
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def passages(count: int, words: int, seed: int) -> list[str]:
    """Distinct texts of so many words, each a run of sentences in a random order."""
    prose = json.loads((ROOT / "crates/trimtab-eigenshift/data/insults.json").read_text())["clean_prose"]
    sentences = [sentence for text in prose for sentence in re.split(r"(?<=\.) ", text)]
    rng = random.Random(seed)
    return [" ".join(" ".join(rng.choices(sentences, k=words)).split()[:words]) for _ in range(count)]


def write_texts(path: Path, texts: list[str]) -> None:
    """The label says whether a text holds the word "was"."""
    path.write_text("".join(json.dumps({"text": text, "label": int("was" in text.split())}) + "\n" for text in texts))


def write_all(folder: Path) -> None:
    # A word is about 1.16 tokens.
    for name, count, words in [
        ("offers-256", 256, 55),
        ("offers-16", 16, 55),
        ("offers-160", 160, 55),
        ("validation", 12, 28),
        ("labelled-500", 500, 24),
        ("labelled-50", 50, 24),
        ("long", 330, 100),
    ]:
        write_texts(folder / f"{name}.jsonl", passages(count, words, count))
    rng, names = random.Random(0), [f"seller {number}" for number in range(20)]
    buyers = [
        {
            "name": f"buyer {number}",
            "budget": rng.uniform(20, 100),
            "values": {name: rng.uniform(0, 10) for name in names},
            "bundles": [{"sellers": rng.sample(names, 2), "extra": rng.uniform(-3, 3)} for _ in range(5)],
        }
        for number in range(10)
    ]
    (folder / "market.json").write_text(json.dumps({"sellers": [{"name": name} for name in names], "buyers": buyers}))
