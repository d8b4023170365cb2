"""`features compare` and `train` on a GPT-2, with PyTorch hooks, sae-lens and scikit-learn.

Passes stop at the layer, the losses restart from it, and training takes sparse gradients.
"""

import argparse
import copy
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sae_lens import SAE, TopKSAE, TopKSAEConfig
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOW, BATCH_TOKENS = 128, 1024
# A text's place, and some of its tokens.
Window = tuple[int, list[int]]
# From the neurons and the output to the features and the rebuilt output.
Coder = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def read(path: Path) -> tuple[list[str], list[int]]:
    lines = [line for line in path.read_text().splitlines() if line.strip()]
    if path.suffix == ".txt":
        return [line.strip() for line in lines], []
    rows = [json.loads(line) for line in lines]
    return [row["text"] for row in rows], [row["label"] for row in rows]


def first(windows: list[Window], tokens: int) -> list[Window]:
    before = np.cumsum([0] + [len(ids) - 1 for _, ids in windows])
    return [window for window, count in zip(windows, before, strict=False) if count < tokens]


def batches(windows: list[Window]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Windows of like length, padded on the right: their places, their ids, and which tokens are counted."""
    order = sorted(range(len(windows)), key=lambda place: -len(windows[place][1]))
    while order:
        longest = len(windows[order[0]][1])
        places, order = order[: BATCH_TOKENS // longest], order[BATCH_TOKENS // longest :]
        rows = [windows[place][1] for place in places]
        counted = torch.tensor([[0 < at < len(row) for at in range(longest)] for row in rows])
        yield places, torch.tensor([row + [0] * (longest - len(row)) for row in rows]), counted


def up_to(body: Any, layer: int, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The stream that the layer's MLP adds to, its neurons, and its output."""
    stream = body.wte(ids) + body.wpe.weight[: ids.shape[1]]
    for block in body.h[:layer]:
        stream = through(block, stream)
    block = body.h[layer]
    stream = stream + block.attn(block.ln_1(stream))[0]
    neurons = functional.gelu(block.mlp.c_fc(block.ln_2(stream)), approximate="tanh")
    return stream, neurons, block.mlp.c_proj(neurons)


def through(block: Any, stream: Tensor) -> Tensor:
    stream = stream + block.attn(block.ln_1(stream))[0]
    return stream + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(block.ln_2(stream)), approximate="tanh"))


def probes(means: Tensor, labels: list[int]) -> list[dict[str, Any]]:
    classes = [[text for text, label in enumerate(labels) if label == wanted] for wanted in (0, 1)]
    classes = [texts[: min(map(len, classes))] for texts in classes]
    training = [[text for number, text in enumerate(texts) if number % 5 != 4] for texts in classes]
    test = [text for texts in classes for text in texts[4::5]]
    ranked = (means[training[1]].mean(0) - means[training[0]].mean(0)).abs().argsort(descending=True, stable=True)
    rows, truth, found = training[0] + training[1], np.array(labels), []
    for k in (1, 2, 5):
        x = means[:, ranked[:k]].double().numpy()
        predicted = LogisticRegression(tol=1e-8).fit(x[rows], truth[rows]).predict(x[test])
        found.append({"features": ranked[:k].tolist(), "accuracy": {"count": int((predicted == truth[test]).sum())}})
    return found


def score(body: Any, layer: int, windows: list[Window], labels: list[int], coders: list[Coder]) -> list[dict[str, Any]]:
    sums: list[dict[str, Any]] = [{"fired": False, "active": 0, "error": 0.0} for _ in coders]
    total, squares, tokens = torch.zeros(1).double(), 0.0, torch.zeros(len(labels))
    for places, ids, counted in batches(windows):
        _, neurons, output = up_to(body, layer, ids)
        neurons, output = neurons[counted], output[counted]
        texts = torch.tensor([windows[place][0] for place in places])[:, None].expand_as(ids)[counted]
        total, squares = total + output.sum(0).double(), squares + output.square().sum().item()
        tokens += texts.bincount(minlength=len(labels))
        for coder, own in zip(coders, sums, strict=True):
            features, rebuilt = coder(neurons, output)
            own["fired"] = (features.amax(0) > 0) | own["fired"]
            own["active"] += features.count_nonzero().item()
            own["error"] += (output - rebuilt).square().sum().item()
            if "texts" not in own:
                own["texts"] = torch.zeros(len(labels), features.shape[1])
            own["texts"].index_add_(0, texts, features)
    count = tokens.sum().item()
    variance = squares / count - (total / count).square().sum().item()
    return [
        {
            "alive": own["fired"].float().mean().item(),
            "l0": own["active"] / count,
            "explained_variance": 1 - own["error"] / count / variance,
            "probes": probes(own["texts"] / tokens[:, None], labels),
        }
        for own in sums
    ]


def losses(model: Any, layer: int, windows: list[Window], coders: list[Coder]) -> list[float]:
    sums = [0.0] * len(coders)
    for _, ids, counted in batches(windows):
        before, neurons, output = up_to(model.transformer, layer, ids)
        for place, coder in enumerate(coders):
            stream = before + output.index_put((counted,), coder(neurons[counted], output[counted])[1])
            for block in model.transformer.h[layer + 1 :]:
                stream = through(block, stream)
            logits = model.lm_head(model.transformer.ln_f(stream[:, :-1][counted[:, 1:]]))
            sums[place] += functional.cross_entropy(logits, ids[counted], reduction="sum").item()
    return [total / sum(len(ids) - 1 for _, ids in windows) for total in sums]


def nearest(rows: Tensor, others: Tensor) -> float:
    return (functional.normalize(rows) @ functional.normalize(others).T).abs().amax(1).quantile(0.5).item()


@torch.inference_mode()
def compare(model: Any, windows: list[Window], labels: list[int], args: Any) -> dict[str, Any]:
    sae, projection = SAE.load_from_disk(args.sae), model.transformer.h[args.layer].mlp.c_proj

    def top_neurons(neurons: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        places = neurons.abs().topk(10).indices
        values = neurons.gather(1, places)
        rebuilt = functional.embedding_bag(places, projection.weight, per_sample_weights=values, mode="sum")
        return torch.zeros_like(neurons).scatter_(1, places, values), rebuilt + projection.bias

    def autoencoder(_: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        features = sae.encode(output)
        return features, sae.decode(features)

    coders: list[Coder] = [lambda neurons, output: (neurons, output), top_neurons, autoencoder]
    cards = score(model.transformer, args.layer, windows, labels, coders)
    zero, *others = losses(model, args.layer, first(windows, args.loss_tokens), [lambda a, y: (a, 0 * y), *coders])
    for card, loss in zip(cards, others, strict=True):
        card["loss"] = loss
    cards[2]["overlap"] = {"median": nearest(sae.W_dec, projection.weight)}

    config = copy.deepcopy(model.config)
    config.n_layer = args.layer + 1
    control = AutoModelForCausalLM.from_config(config).eval().transformer
    score(control, args.layer, windows, labels, coders[:1])
    nearest(sae.W_dec, control.h[args.layer].mlp.c_proj.weight)
    # The control's figures depend on its draws.
    return {"tokens": sum(len(ids) - 1 for _, ids in windows), "loss_zero": zero, "coders": [*cards, {}]}


def train(model: Any, windows: list[Window], args: Any, k: int = 32) -> dict[str, Any]:
    windows = first(windows, args.tokens)
    parts: dict[int, Tensor] = {}
    with torch.no_grad():
        for places, ids, counted in batches(windows):
            output = up_to(model.transformer, args.layer, ids)[2]
            parts |= {place: rows[own] for place, rows, own in zip(places, output, counted, strict=True)}
    training, held_out = (
        torch.cat([rows for place, rows in parts.items() if (place % 10 == 9) == side]) for side in (False, True)
    )
    del parts
    mean, scale = training.mean(0), training.var(0, correction=0).mean().rsqrt()
    training.sub_(mean).mul_(scale)

    torch.manual_seed(0)
    decoder = functional.normalize(torch.randn(args.width, len(mean)))
    encoder, encoder_bias, decoder_bias = decoder.clone(), torch.zeros(args.width), torch.zeros(len(mean))

    def draw() -> Tensor:
        return training[torch.randint(len(training), (256,))]

    def rebuild(x: Tensor) -> Tensor:
        inputs = x - decoder_bias
        with torch.no_grad():
            places = torch.addmm(encoder_bias, inputs, encoder.T).topk(k, sorted=False).indices
        values = (
            torch.bmm(functional.embedding(places, encoder), inputs[..., None])[..., 0] + encoder_bias[places]
        ).relu()
        return functional.embedding_bag(places, decoder, per_sample_weights=values, mode="sum") + decoder_bias

    rebuilt = rebuild(batch := draw())
    encoder *= (batch * rebuilt).sum() / rebuilt.square().sum()
    optimiser = torch.optim.Adam(
        [tensor.requires_grad_() for tensor in (encoder, encoder_bias, decoder, decoder_bias)], fused=True
    )
    for step in range(args.steps):
        optimiser.param_groups[0]["lr"] = 0.003 * min(1, 5 * (args.steps - step) / args.steps)
        optimiser.zero_grad()
        functional.mse_loss(rebuild(batch := draw()), batch).backward()
        with torch.no_grad():
            decoder.grad.addcmul_(decoder, torch.linalg.vecdot(decoder.grad, decoder)[:, None], value=-1)
            optimiser.step()
            decoder /= decoder.norm(dim=1, keepdim=True)

    with torch.no_grad():
        sae = TopKSAE(TopKSAEConfig(len(mean), args.width, k=k))
        sae.load_state_dict(
            {"W_enc": encoder.T, "b_enc": encoder_bias / scale, "W_dec": decoder, "b_dec": mean + decoder_bias / scale}
        )
        sae.save_model(args.out)
        error = (SAE.load_from_disk(args.out)(held_out) - held_out).square().sum(1).mean()
    return {"tokens": len(training), "explained_variance": 1 - (error / held_out.var(0, correction=0).sum()).item()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=["compare", "train"])
    for name in ("model", "sae", "out"):
        parser.add_argument(f"--{name}")
    for name in ("layer", "threads", "loss-tokens", "tokens", "width", "steps"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--texts", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    model = AutoModelForCausalLM.from_pretrained(args.model, attn_implementation="sdpa").eval()
    texts, labels = read(args.texts)
    encoded = enumerate(AutoTokenizer.from_pretrained(args.model)(texts).input_ids)
    windows = [(text, ids[start : start + WINDOW]) for text, ids in encoded for start in range(0, len(ids) - 1, WINDOW)]
    print(json.dumps(compare(model, windows, labels, args) if args.verb == "compare" else train(model, windows, args)))


if __name__ == "__main__":
    main()
