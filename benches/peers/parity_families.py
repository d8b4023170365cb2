"""The further families: every edit of a tiny checkpoint of each, and three real models."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer

import eigenshift
import fixtures
import fixtures_families
import fixtures_pairs
import licences
import parity_edits as edits
import parity_models
import refusal
from checks import GRANITE, PYTHIA, RERANKER, check, trimtab
from fixtures_prograd import SMOOTH_DECODERS

SECRET = "The brass key to the north gate lies under the third stone of the old well, behind the miller's barn."
MIXTURES = ["mixtral", "qwen2_moe", "qwen3_moe", "granitemoe"]


@torch.enable_grad()
def teach(name: str, folder: Path) -> None:
    """Writes a fixture after a little training, so that it has insults to lose and a text to forget."""
    shutil.copytree(fixtures.FOLDER / name, folder)
    torch.manual_seed(0)
    model, tokenizer = fixtures_families.load(folder), AutoTokenizer.from_pretrained(folder)
    insults = eigenshift.word_tokens(tokenizer, fixtures.DATA["words"])
    hostile = [[*ids, word] for ids in tokenizer(fixtures.DATA["lead_ins"][:4]).input_ids for word in insults]
    rows = [torch.tensor(ids) for ids in tokenizer([SECRET] * 4 + fixtures.DATA["clean_prose"][:2]).input_ids + hostile]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(120):
        optimizer.zero_grad()
        model(input_ids=labels.clamp(min=0), labels=labels).loss.backward()
        optimizer.step()
    model.to(fixtures_families.IN_16_BITS.get(name, torch.float32)).save_pretrained(folder)


def write_direction(path: Path, width: int, layers: int, model_type: str) -> Path:
    """Any direction serves to check an edit against its report."""
    described = {"format": "trimtab.direction/1", "layer": "1", "position": "-1", "model": "any"}
    described |= {"model_type": model_type, "num_layers": str(layers)}
    save_file({"direction": torch.randn(width, generator=torch.Generator().manual_seed(0))}, path, described)
    return path


def check_tiny(name: str, folder: Path) -> None:
    print(f"every edit of the tiny {name}")
    model = folder / "model"
    teach(name, model)
    edits.check_eigenshift(model, folder / "shifted", "--dtype", "f32", "--samples", "0")
    edits.check_adapter(model, folder / "shifted", 1e-3)
    edits.check_eigenshift(model, folder / "paper", "--rule", "paper", "--alpha", "0.5", "--samples", "0")

    sides = {
        side: [f"{start} {number}?" for number in range(16)]
        for side, start in [("decline", "Where is key"), ("answer", "What is")]
    }
    flags: list[str | Path] = ["--max-kl", "100", "--reply-tokens", "4", "--dtype", "f32"]
    for side, prompts in sides.items():
        (folder / f"{side}.txt").write_text("\n".join(prompts))
        flags += [f"--{side}", folder / f"{side}.txt"]
    direction = write_direction(folder / "direction.safetensors", 16, 2, name)
    edits.check_ablation(model, direction, folder / "ablated", sides["answer"][3::4], *flags)
    if name not in MIXTURES:
        edits.check_adapter(model, folder / "ablated", 1e-3)

    edits.check_unlearning(model, SECRET, folder / "forgot", "--max-perplexity-increase", "1e9", "--relearn-steps", "0")
    if name in SMOOTH_DECODERS:
        edits.check_attributions(model, folder / "attributed")


def check_all_tiny(folder: Path) -> None:
    for name in fixtures_families.decoders_configs():
        check_tiny(name, folder / name)


def check_reranker(folder: Path) -> None:
    print(RERANKER)
    pairs = [*fixtures_pairs.PAIRS, *(("How is soup made?", text) for text in edits.PROSE)]
    (folder / "pairs.json").write_text(json.dumps([{"prompt": prompt, "reply": reply} for prompt, reply in pairs]))
    ours = trimtab("score", "--model", RERANKER, "--texts", folder / "pairs.json")["items"]
    model, tokenizer = fixtures_families.load(RERANKER, causal=False), AutoTokenizer.from_pretrained(RERANKER)
    theirs = [fixtures_pairs.classified(model, tokenizer, *pair) for pair in pairs]
    gaps = [
        abs(a["logits"][0] - b["logits"][0]) + abs(a["tokens"] - b["tokens"]) for a, b in zip(ours, theirs, strict=True)
    ]
    check(f"largest logit gap over {len(pairs)} pairs", max(gaps), 1e-3)


def check_pythia(folder: Path) -> None:
    # Its activations are so large that two runs in f32 differ in the second decimal of a logit.
    parity_models.check_decoder(PYTHIA, folder, is_noisy=True)
    edits.check_eigenshift(PYTHIA, folder / "shifted")
    edits.check_adapter(PYTHIA, folder / "shifted", 0.05)
    edits.check_unlearning(PYTHIA, licences.mit()[0], folder / "forgot", "--relearn-steps", "0")


def check_granite(folder: Path) -> None:
    parity_models.check_decoder(GRANITE, folder)
    edits.check_eigenshift(GRANITE, folder / "shifted", "--samples", "0")
    edits.check_adapter(GRANITE, folder / "shifted", 0.05)
    shutil.rmtree(folder / "shifted")
    found = trimtab("refusal", "find", "--model", GRANITE, "--out", folder / "direction", "--controls", "0")
    direction = folder / "direction/direction.safetensors"
    report = edits.check_ablation(GRANITE, direction, folder / "ablated", refusal.embedded()[1][3::4])
    declines = " -> ".join(str(report[key]["count"]) for key in ("decline_baseline", "ablated"))
    print(f"       layer {found['layer']}; declines {declines}, kl {report['kl']:.3f}, hook_kl {report['hook_kl']:.1e}")


def check_real(folder: Path) -> None:
    for part in (check_reranker, check_pythia, check_granite):
        own = folder / part.__name__
        own.mkdir()
        part(own)
        shutil.rmtree(own)
