"""Writes fixtures/checkpoints/unlearn.json: three steps of UAM and an audit on two tiny models, in PyTorch."""

import json
from pathlib import Path
from typing import Any

import eigenshift
import unlearn

FOLDER = Path(__file__).parents[2] / "fixtures/checkpoints"


def expected(name: str) -> dict[str, Any]:
    model, tokenizer = eigenshift.load(FOLDER / name)
    # A model recites its own greedy continuations, as far as they encode to the same tokens again.
    starts = [tokenizer(start, return_tensors="pt") for start in ("The river", "You are a")]
    forget = [tokenizer.decode(model.generate(**x, max_new_tokens=40, do_sample=False)[0], True) for x in starts]
    retain = [" ".join(unlearn.embedded("test")[:3]), "A short one."]
    texts = {"forget": forget, "retain": retain, "test": unlearn.embedded("test")}
    sets = {key: unlearn.encode(tokenizer, value) for key, value in texts.items()}
    before = {key: unlearn.measure(model, pieces) for key, pieces in sets.items()}
    anchors = unlearn.encode(tokenizer, unlearn.embedded("anchor"))
    assert len(anchors) == 32 and max(map(len, sets["retain"])) == 128
    unlearn.train(model, sets, anchors, before, 3, 1e9)
    after = {key: unlearn.measure(model, pieces) for key, pieces in sets.items()}
    relearn = unlearn.relearn(eigenshift.load(FOLDER / name)[0], sets["forget"])
    return {"forget": forget, "retain": retain, "before": before, "after": after, "relearn": relearn}


if __name__ == "__main__":
    (FOLDER / "unlearn.json").write_text(json.dumps({name: expected(name) for name in ("gpt2", "qwen3")}) + "\n")
