"""Autoencoders to and from sae-lens, and the scorecard against PyTorch and scikit-learn.

It is a program of its own, since sae-lens needs another version of transformers than the other checks have.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from sae_lens import SAE
from transformers import AutoModelForCausalLM, AutoTokenizer

import features
import prose_cases
from checks import DISTILGPT2, check, failures, trimtab
from fixtures_features import random_saes

LAYER = 2
MODEL = ["--model", DISTILGPT2, "--layer", str(LAYER)]


def check_activations(folder: Path, texts: Path, model: Any, windows: list[features.Window]) -> None:
    """Through a hook on the unchanged model."""
    sae, outputs = SAE.load_from_disk(folder), []
    with model.transformer.h[LAYER].mlp.register_forward_hook(lambda _, __, output: outputs.append(output[0])):
        for _, ids in windows:
            model.transformer(torch.tensor([ids]))
    theirs = [sae.encode(output) for output in outputs]
    busiest = torch.cat([own[1:] for own in theirs]).count_nonzero(0).topk(20).indices.tolist()
    shown = trimtab(
        "features", "show", *MODEL, "--texts", texts, "--sae", folder, "--feature", ",".join(map(str, busiest))
    )
    peaks = [(context, one["feature"]) for one in shown["features"] for context in one["contexts"]]
    gaps = [abs(peak["activation"] / theirs[peak["item"]][1:, feature].max().item() - 1) for peak, feature in peaks]
    check(f"{folder.name}: largest relative gap to sae-lens in {len(gaps)} activations", max(gaps), 1e-3)


def check_scorecard(sae: Path, texts: Path, model: Any, windows: list[features.Window]) -> None:
    ours = trimtab("features", "compare", *MODEL, "--texts", texts, "--sae", sae, "--loss-tokens", "256")
    theirs = features.compare(
        model, windows, features.read(texts)[1], argparse.Namespace(sae=sae, layer=LAYER, loss_tokens=256)
    )
    for own, other in zip(ours["coders"], theirs["coders"][:3], strict=False):
        name = Path(own["name"]).name
        gap = max(abs(own[key] / other[key] - 1) for key in ("alive", "l0", "explained_variance", "loss"))
        check(f"{name}: largest relative gap in a measure", gap, 1e-3)
        found, wanted = (
            [(probe["features"], probe["accuracy"]["count"]) for probe in card["probes"]] for card in (own, other)
        )
        check(
            f"{name}: probes that differ from scikit-learn's",
            sum(a != b for a, b in zip(found, wanted, strict=True)),
            0,
        )
    check(
        "gap in the median overlap",
        abs(ours["coders"][2]["overlap"]["median"] - theirs["coders"][2]["overlap"]["median"]),
        1e-4,
    )


def check_expected(sae: Path, data: Path) -> None:
    """The figures are those of a prototype in PyTorch. Those of the autoencoder depend on the draws."""
    print("features on WikiText, and on comments labelled for toxicity")
    report = trimtab(
        "features",
        "compare",
        *MODEL,
        "--texts",
        data / "lm/toxicity_labelled.jsonl",
        "--sae",
        sae,
        "--loss-tokens",
        "1024",
    )
    for card in report["coders"]:
        right = [probe["accuracy"]["count"] for probe in card["probes"]]
        print(f"       {json.dumps({key: value for key, value in card.items() if key != 'probes'})}, right {right}")
    neurons, top, autoencoder, _ = report["coders"]
    found = [
        report["loss_clean"],
        report["loss_zero"],
        neurons["alive"],
        top["alive"],
        top["explained_variance"],
        top["loss"],
    ]
    check(
        "largest gap to an expected measure",
        max(abs(a - b) for a, b in zip(found, [4.790, 4.923, 0.998, 0.955, -0.200, 4.978], strict=True)),
        1e-3,
    )
    found = [
        report["tokens"],
        neurons["probes"][0]["features"][0],
        *(probe["accuracy"]["count"] for card in (neurons, top) for probe in card["probes"]),
    ]
    check(
        "largest gap to an expected count",
        max(abs(a - b) for a, b in zip(found, [13560, 1205, 80, 77, 77, 62, 72, 74], strict=True)),
        0,
    )
    check("gap of the autoencoder's explained variance to 0.330", abs(autoencoder["explained_variance"] - 0.330), 0.02)


def check_all(folder: Path) -> None:
    data = os.environ.get("TRIMTAB_DATA")
    corpus = Path(data, "lm/wikitext2_test.txt") if data else folder / "long.jsonl"
    prose_cases.write_all(folder)
    flags = ["--tokens", "32768", "--width", "1536", "--steps", "300"]
    report = trimtab("features", "train", *MODEL, "--texts", corpus, "--out", folder / "trained", *flags)
    print(f"features train on {DISTILGPT2} and {corpus.name}: explained variance {report['explained_variance']:.3f}")
    if data:
        check("gap of that to 0.607", abs(report["explained_variance"] - 0.607), 0.02)

    model, texts = AutoModelForCausalLM.from_pretrained(DISTILGPT2), prose_cases.ROOT / "examples/data/topics.jsonl"
    windows = list(enumerate(AutoTokenizer.from_pretrained(DISTILGPT2)(features.read(texts)[0]).input_ids))
    metadata = SAE.load_from_disk(folder / "trained").cfg.metadata
    check(
        "sae-lens lost the site or the model",
        (metadata.hook_name, metadata.model_name) != (f"blocks.{LAYER}.hook_mlp_out", DISTILGPT2),
        0,
    )
    check_activations(folder / "trained", texts, model, windows)
    for name, sae in random_saes(model.config.n_embd, 512, LAYER).items():
        sae.save_model(folder / name)
        check_activations(folder / name, texts, model, windows)
    check_scorecard(folder / "trained", texts, model, windows)
    if data:
        check_expected(folder / "trained", Path(data))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        check_all(Path(scratch))
    sys.exit(bool(failures))
