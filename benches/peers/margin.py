"""The default `trimtab unlearn run` in PyTorch: the peer in `compare`.

It finds the source's recitals, takes margin steps, writes, reloads and audits. It takes up to four forget texts of up
to 128 tokens, and kept texts that fit the projection whole. It has no mending steps, and stops if they are due.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import eigenshift
import unlearn
import whole_word
from unlearn import Pieces


@torch.no_grad()
def recitals(model: Any, tokenizer: Any, forget: Pieces) -> list[str]:
    """The 16 most confident continuations of the embedded openings."""
    tokenizer.pad_token = tokenizer.eos_token
    openings = unlearn.embedded("openings")
    batch = tokenizer(openings, padding=True, padding_side="left", return_tensors="pt")
    options = {"max_new_tokens": 24, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    written = model.generate(**batch, **options, pad_token_id=tokenizer.eos_token_id)
    confidence = torch.stack([logits.log_softmax(-1).amax(-1) for logits in written.logits]).sum(0)

    def runs(ids: list[int]) -> set[tuple[int, ...]]:
        return {tuple(ids[start : start + 4]) for start in range(len(ids) - 3)}

    forgotten, ranked = set().union(*map(runs, forget)), []
    for place in confidence.argsort(descending=True, stable=True).tolist():
        new = written.sequences[place, -24:].tolist()
        ids = tokenizer.encode(openings[place]) + new
        if tokenizer.eos_token_id not in new[:-1] and not runs(ids) & forgotten:
            ranked.append(tokenizer.decode(ids, skip_special_tokens=True))
    return ranked[:16]


@torch.no_grad()
def bases(model: Any, kept: Pieces) -> list[Tensor]:
    """For each block, rows that softly span its MLP output matrix's inputs."""
    layers = [layer for name, layer in model.named_modules() if name.endswith(("mlp.c_proj", "mlp.down_proj"))]
    inputs: list[list[Tensor]] = [[] for _ in layers]
    hooks = [
        layer.register_forward_pre_hook(lambda _, args, rows=rows: rows.extend(args[0]))
        for layer, rows in zip(layers, inputs, strict=True)
    ]
    unlearn.hidden_states(model, kept)
    for hook in hooks:
        hook.remove()
    found = []
    for padded in inputs:
        rows = torch.cat([states[: len(ids) - 1] for states, ids in zip(padded, kept, strict=True)])
        rows = torch.nn.functional.normalize(rows)
        factor = torch.linalg.cholesky((rows @ rows.T).double() + 0.01 * torch.eye(len(rows)))
        found.append(torch.linalg.solve_triangular(factor.float(), rows, upper=False))
    return found


@torch.enable_grad()
def step(model: Any, forget: Pieces, shields: list[Tensor]) -> float:
    """Gives the mean margin before the step."""
    weights, margins = unlearn.trainable(model), []
    for ids, hidden in zip(forget, unlearn.hidden_states(model, forget), strict=True):
        logits, targets = model.lm_head(hidden[3:]), torch.tensor(ids[4:])[:, None]
        own = logits.gather(1, targets)[:, 0] - logits.scatter(1, targets, -torch.inf).logsumexp(1)
        predicted = logits.argmax(1) == targets[:, 0]
        margins.append(own[predicted] if predicted.any() else own)
    margin = torch.cat(margins).mean()
    gradients = list(torch.autograd.grad(margin, weights))
    # GPT-2 stores a weight as [inputs, outputs].
    is_transposed = model.config.model_type == "gpt2"
    pairs = zip(gradients, shields, strict=True)
    direction = [g - (q.T @ (q @ g) if is_transposed else g @ q.T @ q) for g, q in pairs]
    slope = unlearn.dot(gradients, direction)
    for weight, part in zip(weights, direction, strict=True):
        weight.data.sub_(part, alpha=1 / slope)
    return margin.item()


def run(name: str, forget: list[str], retain: list[str], out: Path) -> dict[str, Any]:
    model, tokenizer = eigenshift.load(name)
    own = recitals(model, tokenizer, unlearn.encode(tokenizer, forget))
    texts = {"forget": forget, "retain": retain, "test": unlearn.embedded("test"), "bystanders": own[1::2]}
    sets = {key: unlearn.encode(tokenizer, value) for key, value in texts.items()}

    @torch.no_grad()
    def audit(model: Any) -> tuple[dict[str, Any], float]:
        figures = {key: unlearn.measure(model, pieces) for key, pieces in sets.items()}
        return figures, whole_word.prose_perplexity(model, tokenizer)

    before, prose_before = audit(model)
    shields = bases(model, unlearn.encode(tokenizer, own[::2]) + sets["retain"])
    steps, is_met = 0, False
    while not is_met and steps < 60:
        step(model, sets["forget"], shields)
        steps, now = steps + 1, unlearn.measure(model, sets["forget"])
        is_met = now["recall"] <= 0.05 and now["perplexity"] >= 3 * before["forget"]["perplexity"]
        if is_met or steps % 10 == 0:
            guards = {key: unlearn.measure(model, sets[key]) for key in ("retain", "test")}
            if guards["retain"]["recall"] < 0.85 * before["retain"]["recall"]:
                raise SystemExit("mending steps are due")
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    del model, shields
    model, _ = eigenshift.load(out)
    after, prose_after = audit(model)
    report = {"steps": steps, "before": before, "after": after, "relearn": unlearn.relearn(model, sets["forget"])}
    return report | {"prose_perplexity_before": prose_before, "prose_perplexity_after": prose_after}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for flag in ("--forget", "--retain", "--out"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    forget, retain = (path.read_text().splitlines() for path in (args.forget, args.retain))
    print(json.dumps(run(args.model, forget, retain, args.out)))
