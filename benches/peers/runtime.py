"""Scoring and greedy decoding in transformers, timed without loading: the peer of the `probe` program.

runtime.py score|decode MODEL THREADS SEQUENCES.json [bf16]
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM


def score(model: Any, ids: torch.Tensor) -> list[Any]:
    logits = model(ids[:, :-1], use_cache=False).logits
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none")
    return (-losses.float().view(len(ids), -1).sum(1)).tolist()


def decode(model: Any, ids: torch.Tensor) -> list[Any]:
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=64, do_sample=False)
    return list(output[0, ids.shape[1] :].tolist())


@torch.inference_mode()
def main(job: str, name: str, threads: str, sequences: str, precision: str = "f32") -> None:
    torch.set_num_threads(int(threads))
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation="sdpa")
    model.to(os.environ.get("PEER_DEVICE", "cpu")).eval()
    work = {"score": score, "decode": decode}[job]
    ids = torch.tensor(json.loads(Path(sequences).read_text()), device=model.device)
    work(model, ids)
    started = time.perf_counter()
    result = work(model, ids)
    print(json.dumps({"seconds": time.perf_counter() - started, "result": result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
