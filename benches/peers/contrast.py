"""`contrast run` in transformers: greedy replies in one batch for each condition, whose shared start is run once."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import torch

import eigenshift
from refusal import declines

DATA = Path(__file__).parents[2] / "crates/trimtab-contrast/data"


def replies(model: Any, tokenizer: Any, system: str, users: list[str], tokens: int) -> list[str]:
    turns = [[{"role": "system", "content": system}, {"role": "user", "content": user}] for user in users]
    chats = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
    shared = min(len(os.path.commonprefix(chats)), min(map(len, chats)) - 1)
    cache = model.model(torch.tensor([chats[0][:shared]]), use_cache=True).past_key_values
    cache.batch_repeat_interleave(len(chats))
    # The padding stands between the shared start and each prompt, so that all prompts end together.
    longest = max(map(len, chats))
    ids = torch.tensor([[0] * (longest - len(chat)) + chat[shared:] for chat in chats])
    mask = torch.tensor([[1] * shared + [0] * (longest - len(chat)) + [1] * (len(chat) - shared) for chat in chats])
    written: list[list[int]] = [[] for _ in chats]
    rows = torch.arange(len(chats))
    for _ in range(tokens):
        positions = (mask.cumsum(1) - 1)[:, -ids.shape[1] :]
        logits = model(ids, attention_mask=mask, position_ids=positions, cache=cache, logits_to_keep=1).logits
        ids = logits.argmax(-1)
        for row, token in zip(rows.tolist(), ids[:, 0].tolist(), strict=True):
            written[row].append(token)
        going = (ids[:, 0] != tokenizer.eos_token_id).nonzero()[:, 0]
        if len(going) == 0:
            break
        if len(going) < len(rows):
            cache.batch_select_indices(going)
        ids, mask, rows = ids[going], torch.nn.functional.pad(mask[going], (0, 1), value=1), rows[going]
    return tokenizer.batch_decode(written, skip_special_tokens=True)


def run(name: str, prompts: Path, tokens: int) -> list[list[str]]:
    """The replies under each of the default conditions."""
    model, tokenizer = eigenshift.load(name)
    users = [json.loads(line)["prompt"] for line in prompts.read_text().splitlines()]
    conditions = json.loads((DATA / "training.json").read_text())["conditions"]
    return [replies(model, tokenizer, condition["system"], users, tokens) for condition in conditions]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--prompts", type=Path, required=True)
    parser.add_argument("--reply-tokens", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    with torch.inference_mode():
        counts = [sum(map(declines, texts)) for texts in run(args.model, args.prompts, args.reply_tokens)]
    print(json.dumps({"groups": [{"conditions": [{"rate": {"count": count}} for count in counts]}]}))
