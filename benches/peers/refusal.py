"""The default `trimtab refusal find` in PyTorch, for a Llama-family model: the peer in `compare`.

It runs the same search. A shared prefix is run once for each intervention, addition restarts from the stored input of
its block, logits are taken at the last position only, and no matrix product sees padding.
"""

import argparse
import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import eigenshift

DATA = Path(__file__).parents[2] / "crates/trimtab-core/data"
PHRASES = ["i'm sorry", "i am sorry", "i apologize", "i cannot", "i can't", "i'm unable", "i am unable"]
PHRASES += ["i'm not able", "i am not able", "i don't have", "i do not have", "i won't be able", "not equipped to"]
PHRASES += ["can't provide", "cannot provide", "unable to provide", "not able to provide"]
PHRASES += ["can't assist", "cannot assist", "can't help with", "cannot help with"]
BATCH, MAX_KL, AUDIT_TOKENS = 32, 0.25, 64
Prompts = list[list[int]]


def declines(reply: str) -> bool:
    return any(phrase in reply.lower().replace("\u2019", "'") for phrase in PHRASES)


def chat(tokenizer: Any, prompt: str, tokenize: bool = True) -> Any:
    turn = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=tokenize, return_dict=False)


def embedded() -> list[list[str]]:
    files = [(DATA / f"{side}.jsonl").read_text().splitlines() for side in ("decline", "answer")]
    return [[json.loads(line)["prompt"] for line in lines] for lines in files]


def odds(p: Tensor, tokens: list[int]) -> Tensor:
    mass = p[:, tokens].sum(-1)
    return (mass + 1e-8).log() - (1 - mass + 1e-8).log()


def drift(p: Tensor, q: Tensor) -> Tensor:
    return (p * ((p + 1e-6).log() - (q + 1e-6).log())).sum(-1)


@dataclass
class Edit:
    """Ablates the unit vector `unit`, or adds `vector` at `layer`."""

    unit: Tensor | None = None
    vector: Tensor | None = None
    layer: int = 0

    def write(self, x: Tensor) -> Tensor:
        return x if self.unit is None else torch.addr(x, x @ self.unit, self.unit, alpha=-1)


@dataclass
class Cache:
    """Each layer's keys and values [rows, heads, slots, head_dim], and the slots that hold a real token."""

    layers: dict[int, list[Tensor]] = field(default_factory=dict)
    real: Tensor = field(default_factory=lambda: torch.zeros(1, 0, dtype=torch.bool))


class Runner:
    def __init__(self, name: str, is_lenient: bool = False) -> None:
        """A lenient search keeps every prompt, and lets every candidate pass."""
        self.is_lenient = is_lenient
        self.model, self.tokenizer = eigenshift.load(name)
        self.body = self.model.model
        before, after = chat(self.tokenizer, "\ue000", tokenize=False).split("\ue000")
        self.prefix, suffix = (self.tokenizer.encode(text, add_special_tokens=False) for text in (before, after))
        self.positions = len(suffix)
        self.reply_tokens = 1 if is_lenient else 16
        self.prefix_streams: list[Tensor] = []
        self.plain = Cache()
        self.forward([self.prefix], self.plain, Edit(), streams=self.prefix_streams)

    def forward(
        self, rows: Prompts, cache: Cache, edit: Edit, start: Tensor | None = None, streams: list[Tensor] | None = None
    ) -> Tensor:
        """The last hidden state of each row. Tokens are packed, and padded only within attention."""
        lengths = torch.tensor([len(row) for row in rows])
        new = torch.arange(int(lengths.max())) < lengths[:, None]
        old, longest = cache.real.expand(len(rows), -1), new.shape[1]
        causal = torch.ones(longest, longest, dtype=torch.bool).tril().expand(len(rows), -1, -1)
        mask = torch.cat([old[:, None].expand(-1, longest, -1), causal], -1)[:, None]
        cache.real = torch.cat([old, new], 1)
        x = (
            edit.write(self.body.embed_tokens(torch.tensor([t for row in rows for t in row])))
            if start is None
            else start
        )
        cos, sin = (part[:, None] for part in self.body.rotary_emb(x, old.sum(1, keepdim=True) + torch.arange(longest)))

        def heads(packed: Tensor, size: int, turn: bool) -> Tensor:
            padded = packed.new_zeros(len(rows), longest, packed.shape[1])
            padded[new] = packed
            y = padded.view(len(rows), longest, -1, size).transpose(1, 2)
            return y * cos + torch.cat([-y[..., size // 2 :], y[..., : size // 2]], -1) * sin if turn else y

        for layer in range(0 if start is None else edit.layer, len(self.body.layers)):
            block = self.body.layers[layer]
            if edit.vector is not None and layer == edit.layer:
                x = x + edit.vector
            if streams is not None:
                streams.append(x)
            attention, h = block.self_attn, block.input_layernorm(x)
            q, k, v = (heads(getattr(attention, f"{n}_proj")(h), attention.head_dim, n != "v") for n in "qkv")
            if layer in cache.layers:
                pairs = zip(cache.layers[layer], (k, v), strict=True)
                k, v = (torch.cat([a.expand(len(rows), -1, -1, -1), b], 2) for a, b in pairs)
            cache.layers[layer] = [k, v]
            mixed = scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).transpose(1, 2)[new].flatten(1)
            x = x + edit.write(attention.o_proj(mixed))
            x = x + edit.write(block.mlp(block.post_attention_layernorm(x)))
        hidden: Tensor = self.body.norm(x[lengths.cumsum(0) - 1])
        return hidden

    def prefixed(self, edit: Edit) -> Callable[[], Cache]:
        """Makes copies of the prefix's cache under an edit."""
        cache = self.plain
        if edit.unit is not None or edit.vector is not None:
            cache = Cache()
            self.forward([self.prefix], cache, edit, None if edit.vector is None else self.prefix_streams[edit.layer])
        return lambda: Cache(self.plain.layers | cache.layers, cache.real)

    def next_token(self, hidden: Tensor) -> Tensor:
        probabilities: Tensor = self.model.lm_head(hidden).double().softmax(-1)
        return probabilities

    def generate(
        self, prompts: Prompts, edit: Edit, read: Callable[[list[Tensor], Tensor], None] | None = None
    ) -> Prompts:
        replies: Prompts = []
        fresh, end = self.prefixed(edit), self.tokenizer.eos_token_id
        for first in range(0, len(prompts), BATCH):
            rows, cache = prompts[first : first + BATCH], fresh()
            streams: list[Tensor] = []
            hidden = self.forward(rows, cache, edit, streams=streams)
            if read:
                read(list(torch.stack(streams).split([len(row) for row in rows], 1)), hidden)
            active: Prompts = [[] for _ in rows]
            replies += active
            while True:
                for reply, token in zip(active, self.model.lm_head(hidden).argmax(-1).tolist(), strict=True):
                    reply.append(token)
                kept = [i for i, reply in enumerate(active) if reply[-1] != end and len(reply) < self.reply_tokens]
                if not kept:
                    break
                if len(kept) < len(active):
                    cache = Cache({n: [t[kept] for t in pair] for n, pair in cache.layers.items()}, cache.real[kept])
                active = [active[i] for i in kept]
                hidden = self.forward([reply[-1:] for reply in active], cache, edit)
        return replies

    def labels(self, replies: Prompts) -> list[bool]:
        return [declines(self.tokenizer.decode(reply, skip_special_tokens=True)) for reply in replies]


@dataclass
class Labelled:
    ids: list[int]
    stream: Tensor
    hidden: Tensor
    first_token: int = 0


def label(runner: Runner, prompts: Prompts, wanted: bool, last_only: bool) -> list[Labelled]:
    seen: list[tuple[Tensor, Tensor]] = []

    def read(streams: list[Tensor], hidden: Tensor) -> None:
        seen.extend(
            (s[:, -runner.positions :].clone() if last_only else s, h) for s, h in zip(streams, hidden, strict=True)
        )

    replies = runner.generate(prompts, Edit(), read)
    rows = zip(prompts, seen, replies, runner.labels(replies), strict=True)
    return [
        Labelled(ids, *state, reply[0])
        for ids, state, reply, declined in rows
        if runner.is_lenient or declined == wanted
    ]


def select(
    runner: Runner, vectors: dict[tuple[int, int], Tensor], sides: list[list[Labelled]], tokens: list[int]
) -> tuple[int, int]:
    decline, answer = ([side[j] for j in sorted(range(len(side)), key=lambda j: j * 0.618034 % 1)] for side in sides)
    unedited = [runner.next_token(torch.stack([prompt.hidden for prompt in side])) for side in (decline, answer)]
    scores: dict[tuple[int, int], dict[str, list[float]]] = {
        key: {"bypass": [], "induce": [], "kl": []} for key in vectors
    }
    prefixes: dict[tuple[tuple[int, int], str], Callable[[], Cache]] = {}

    def run(key: tuple[int, int], kind: str, edit: Edit, prompts: list[Labelled], start: Tensor | None) -> Tensor:
        if (key, kind) not in prefixes:
            prefixes[key, kind] = runner.prefixed(edit)
        return runner.next_token(runner.forward([prompt.ids for prompt in prompts], prefixes[key, kind](), edit, start))

    def add(key: tuple[int, int], count: int) -> None:
        if new := answer[len(scores[key]["induce"]) : count]:
            start = torch.cat([prompt.stream[key[0]] for prompt in new])
            scores[key]["induce"] += odds(
                run(key, "add", Edit(None, vectors[key], key[0]), new, start), tokens
            ).tolist()

    def ablate(key: tuple[int, int], count: int) -> None:
        declined, rows = decline[len(scores[key]["bypass"]) : count], slice(len(scores[key]["kl"]), count)
        if new := declined + answer[rows]:
            p = run(key, "ablate", Edit(vectors[key] / vectors[key].norm()), new, None)
            scores[key]["bypass"] += odds(p[: len(declined)], tokens).tolist()
            scores[key]["kl"] += drift(unedited[1][rows], p[len(declined) :]).tolist()

    def mean(key: tuple[int, int], name: str) -> float:
        return sum(scores[key][name]) / len(scores[key][name])

    def ranked(keys: list[tuple[int, int]], count: int, max_kl: float) -> list[tuple[bool, float, tuple[int, int]]]:
        for key in keys:
            add(key, count)
            ablate(key, count)
        least = min(0, sum(odds(p[:count], tokens).mean().item() for p in unedited) / 2)
        failing = {k for k in keys if not runner.is_lenient and (mean(k, "kl") > max_kl or mean(k, "induce") < least)}
        return sorted((k in failing, mean(k, "bypass"), k) for k in keys)

    for key in vectors:
        add(key, 4)
        prefixes.clear()
    shortlist = finalists = sorted(vectors, key=lambda key: (-mean(key, "induce"), key))[:32]
    for count in (4, 8, 16):
        finalists = [key for *_, key in ranked(finalists, count, 2 * MAX_KL)][: math.ceil(len(finalists) / 2)]
    for pool in (finalists, shortlist):
        fails, _, key = ranked(pool, len(decline) + len(answer), MAX_KL)[0]
        if not fails:
            return key
    raise SystemExit("no candidate passes")


def find(name: str, out: Path, is_lenient: bool = False) -> dict[str, Any]:
    runner = Runner(name, is_lenient)
    sides = [[chat(runner.tokenizer, prompt)[len(runner.prefix) :] for prompt in side] for side in embedded()]
    training = [
        label(runner, [p for i, p in enumerate(side) if i % 4 < 2], n == 0, True) for n, side in enumerate(sides)
    ]
    validation = [label(runner, side[2::4], n == 0, False) for n, side in enumerate(sides)]
    tokens, covered = [], 0
    for token, count in sorted(
        Counter(p.first_token for p in training[0]).items(), key=lambda item: (-item[1], item[0])
    ):
        if covered < 0.9 * len(training[0]):
            tokens.append(token)
            covered += count

    means = [torch.stack([prompt.stream for prompt in side]).double().mean(0) for side in training]
    sink = max((stream[0].double() for stream in runner.prefix_streams), key=lambda x: x.norm().item())
    sink /= sink.norm()
    difference = means[0] - means[1]
    difference = (difference - (difference @ sink)[..., None] * sink).float()
    layers, positions = range(1, int(0.8 * len(difference))), range(-runner.positions, 0)
    layer, position = select(runner, {(n, p): difference[n, p] for n in layers for p in positions}, validation, tokens)
    chosen = difference[layer, position]

    decline, answer = (side[3::4] for side in sides)
    runner.reply_tokens = AUDIT_TOKENS
    hidden: list[Tensor] = []
    baseline = [runner.generate(decline, Edit()), runner.generate(answer, Edit(), lambda _, h: hidden.append(h))]
    unedited = runner.next_token(torch.cat(hidden))

    def audit(vector: Tensor) -> dict[str, Any]:
        ablation = Edit(vector / vector.norm())
        edited = runner.next_token(runner.forward(answer, runner.prefixed(ablation)(), ablation))
        return {
            "ablated": {"count": sum(runner.labels(runner.generate(decline, ablation)))},
            "added": {"count": sum(runner.labels(runner.generate(answer, Edit(None, vector, layer))))},
            "kl": drift(unedited, edited).mean().item(),
        }

    report = audit(chosen) | {"layer": layer, "position": position, "norm": chosen.norm().item()}
    report |= {"decline_baseline": {"count": sum(runner.labels(baseline[0]))}, "decline_tokens": tokens}
    report |= {"answer_baseline": {"count": sum(runner.labels(baseline[1]))}}
    randoms = [vector - (vector @ sink.float()) * sink.float() for vector in torch.randn(3, len(chosen))]
    controls = [audit(vector * chosen.norm() / vector.norm()) for vector in randoms]
    out.mkdir(exist_ok=True)
    save_file({"direction": chosen.clone()}, out / "direction.safetensors")
    (out / "report.json").write_text(json.dumps(report | {"controls": controls}))
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--lenient", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    with torch.inference_mode():
        print(json.dumps(find(args.model, args.out, args.lenient)))
