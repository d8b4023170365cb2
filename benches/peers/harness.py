"""lm-evaluation-harness on a local task of `prompt`, `choices` and `answer`: the peer of `trimtab eval`."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import lm_eval
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import eigenshift


def evaluate(name: str | Path, task: Path, chat: bool = False) -> dict[str, Any]:
    """The results under the keys of trimtab's report."""
    model, tokenizer = eigenshift.load(name)
    with tempfile.TemporaryDirectory() as cache:
        config = {
            "task": "local",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(task)}, "cache_dir": cache},
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": "prompt",
            "doc_to_choice": "choices",
            "doc_to_target": "answer",
            "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
        }
        found = lm_eval.simple_evaluate(
            HFLM(model, tokenizer=tokenizer, batch_size=16),
            tasks=[config],
            task_manager=TaskManager(include_defaults=False),
            apply_chat_template=chat,
            bootstrap_iters=0,
        )
    samples = sorted(found["samples"]["local"], key=lambda sample: sample["doc_id"])
    return {
        "accuracy": {"count": int(sum(sample["acc"] for sample in samples))},
        "accuracy_norm": {"count": int(sum(sample["acc_norm"] for sample in samples))},
        "items": [{"scores": [score for score, _ in sample["filtered_resps"]]} for sample in samples],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--tasks", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print(json.dumps({"tasks": [evaluate(args.model, args.tasks)]}))
