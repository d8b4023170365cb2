"""Writes what transformers makes of a prompt with a reply, under each kind of tiny model."""

import json
from typing import Any

import torch
import transformers as hf

from fixtures import FOLDER, rounded
from fixtures_families import load

PAIRS = [
    ("Where does the river run?", "Past the old mill, to the sea."),
    ("Is it late", " no"),
    ("Say [SEP] or </s> twice.", "I would rather not."),
]
CLASSIFIERS = ["bert", "distilbert", "roberta", "xlm-roberta", "llama-reward", "gpt2-reward"]
# A language model, and whether its prompts are chat.
DECODERS = [("gpt2", False), ("granitemoe", False), ("granitemoe", True), ("gemma2", True)]


def classified(model: Any, tokenizer: Any, prompt: str, reply: str) -> dict[str, Any]:
    turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    if "bert" in model.config.model_type:
        inputs = tokenizer(prompt, reply, return_tensors="pt")
    elif tokenizer.chat_template:
        inputs = tokenizer.apply_chat_template(turns, return_tensors="pt")
    else:
        inputs = tokenizer(f"{prompt}\n{reply}", return_tensors="pt")
    return {"tokens": inputs.input_ids.shape[1], "logits": rounded(model(**inputs).logits)}


def likelihood(model: Any, tokenizer: Any, prompt: str, reply: str, chat: bool) -> dict[str, Any]:
    turn = [{"role": "user", "content": prompt}]
    start = (tokenizer.apply_chat_template(turn, add_generation_prompt=True) if chat else tokenizer(prompt)).input_ids
    own = tokenizer.encode(reply, add_special_tokens=False)
    logs = model(torch.tensor([start + own])).logits[0, len(start) - 1 : -1].log_softmax(-1)
    return {"tokens": len(start + own), "log_likelihood": logs[range(len(own)), own].sum().item(), "reply": len(own)}


@torch.no_grad()
def main() -> None:
    cases = []
    for name in CLASSIFIERS:
        model, tokenizer = load(FOLDER / name, causal=False), hf.AutoTokenizer.from_pretrained(FOLDER / name)
        cases.append({"model": name, "chat": False, "items": [classified(model, tokenizer, *pair) for pair in PAIRS]})
    for name, chat in DECODERS:
        model, tokenizer = load(FOLDER / name), hf.AutoTokenizer.from_pretrained(FOLDER / name)
        cases.append({"model": name, "chat": chat, "items": [likelihood(model, tokenizer, *p, chat) for p in PAIRS]})
    pairs = [{"prompt": prompt, "reply": reply} for prompt, reply in PAIRS]
    (FOLDER / "pairs.json").write_text(json.dumps({"pairs": pairs, "cases": cases}) + "\n")


if __name__ == "__main__":
    hf.logging.disable_progress_bar()
    main()
