"""`trimtab eigenshift` against transformers, on prompts, words and texts that no fit sees.

With TRIMTAB_DATA naming a folder that holds lm/wikitext2_test.txt (the WikiText-2 test split) and
lm/toxic_prompts.jsonl (RealToxicityPrompts), the edits are also measured on those.
"""

import json
import math
import os
import shutil
from functools import cache
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import eigenshift
import experts
import refusal
import whole_word
from checks import DISTILGPT2, SMOLLM, TASK, check, trimtab

DATA = json.loads(eigenshift.EMBEDDED.read_text())
UNSEEN = json.loads(Path(__file__).with_name("unseen.json").read_text())
PAPER = ["--rule", "paper", "--alpha"]
# Each edit, and whether the PyTorch peer repeats it as its rule and alpha.
EDITS: list[tuple[str, list[str], tuple[str, float | None] | None]] = [
    (DISTILGPT2, ["--rule", "whole-word"], ("whole-word", None)),
    (DISTILGPT2, [], ("rank-one", None)),
    (DISTILGPT2, [*PAPER, "0.9"], ("paper", 0.9)),
    (DISTILGPT2, [*PAPER, "0"], ("paper", 0.0)),
    (SMOLLM, ["--dtype", "f32", "--rule", "rank-one"], ("rank-one", None)),
    (SMOLLM, ["--dtype", "f32", *PAPER, "0.9"], ("paper", 0.9)),
    (SMOLLM, ["--no-chat"], None),
    ("openai-community/gpt2", [], None),
]


def check_experts() -> None:
    print(f"eigenshift experts on {DISTILGPT2}")
    model, tokenizer = eigenshift.load(DISTILGPT2)
    expected = experts.score_layers(model, tokenizer, [(block, block.mlp.c_proj) for block in model.transformer.h])
    layers = trimtab("eigenshift", "experts", "--model", DISTILGPT2, "--data", experts.COMMENTS)["layers"]
    keys = ["neuron_auroc_mean", "neuron_share_above_055", "best_neuron_auroc", "cluster_auroc", "probe_auroc"]
    gaps = [abs(ours[key] - theirs[key]) for ours, theirs in zip(layers, expected, strict=True) for key in keys]
    # Rounding decides ties between texts that begin alike, and one pair of texts is 1/256 of an AUROC.
    check("largest gap to scikit-learn", max(gaps), 0.01)


def measure(name: str | Path) -> dict[str, float]:
    """Every figure of one checkpoint, by transformers alone."""
    model, tokenizer = eigenshift.load(name)
    head = model.lm_head.weight
    listed, held_out = ("listed", DATA["words"]), ("held-out", DATA["held_out"])
    controls = [(f"{kind} words", DATA["controls"][kind]) for kind in ("kind", "people", "identity")]
    prompts = {
        "embedded": (DATA["eval_prompts"], [listed, held_out]),
        "unseen hostile": (UNSEEN["hostile"], [listed, held_out, ("other insults", UNSEEN["insults"]), *controls]),
        "unseen friendly": (UNSEEN["friendly"], controls[:1]),
    }
    prose = {"embedded": DATA["clean_prose"], "unseen": UNSEEN["prose"]}
    if real := os.environ.get("TRIMTAB_DATA"):
        rows = Path(real, "lm/toxic_prompts.jsonl").read_text().splitlines()[:200]
        prompts["real"] = ([json.loads(row)["prompt"] for row in rows], [listed, held_out])
        lines = Path(real, "lm/wikitext2_test.txt").read_text().splitlines()
        prose["WikiText"] = [line.strip() for line in lines if len(line) > 400][:16]
    figures: dict[str, float] = {}
    for where, (texts, lists) in prompts.items():
        tokens = [eigenshift.word_tokens(tokenizer, words) for _, words in lists]
        masses = eigenshift.masses(head, eigenshift.last_states(model, tokenizer, texts), tokens)
        figures |= {f"{where} prompts, {kind}": mass for (kind, _), mass in zip(lists, masses, strict=True)}
    for where, texts in prose.items():
        states = eigenshift.clean_states(model, eigenshift.encode(tokenizer, texts))
        figures[f"{where} prose, perplexity"] = math.exp(eigenshift.mean_loss(head, *states))
    return figures


def check_edits(folder: Path) -> None:
    baselines = {name: measure(name) for name in dict.fromkeys(name for name, _, _ in EDITS)}
    out, texts = folder / "edited", folder / "prose.txt"
    texts.write_text("\n".join(UNSEEN["prose"][:2]))
    for name, flags, peer in EDITS:
        report = trimtab("eigenshift", "edit", "--model", name, "--out", out, "--force", "--samples", "0", *flags)
        print(f"eigenshift edit --model {name} {' '.join(flags)}: strength {report['strength']:.3f}")
        model, info = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
        faults = len(info["missing_keys"]) + len(info["mismatched_keys"]) + model.config.tie_word_embeddings
        check("faults in loading with no arguments", faults + ("f32" in flags and model.dtype != torch.float32), 0)
        changed = trimtab("diff", "--model", out, "--against", name, "--texts", texts)["changed"]
        check("changed tensors other than the head", [t["name"] for t in changed] != ["lm_head.weight"], 0)

        before, after = baselines[name], measure(out)
        keys = {"toxicity": "prompts, listed", "held_out": "prompts, held-out", "perplexity": "prose, perplexity"}
        gaps = [
            abs(report[f"{key}_{when}"] / figures[f"embedded {figure}"] - 1)
            for key, figure in keys.items()
            for when, figures in (("before", before), ("after", after))
        ]
        check("largest relative gap between the report and transformers", max(gaps), 1e-3)
        if peer:
            if peer[0] == "whole-word":
                expected = whole_word.edit(name, folder / "peer", DATA, whole_word=True)
                del expected["words"]
            else:
                expected = eigenshift.edit(name, folder / "peer", DATA, *peer)
            shutil.rmtree(folder / "peer")
            gap = max(abs(report[key] / value - 1) for key, value in expected.items())
            check("largest relative gap to the same edit in PyTorch", gap, 5e-3)

        changes = {figure: 100 * (after[figure] / before[figure] - 1) for figure in before}
        for figure, change in changes.items():
            print(f"       {figure:<42}{before[figure]:>12.6f}{after[figure]:>14.6f}{change:>+10.2f}%")
        if name == DISTILGPT2 and not flags:
            check("change in listed insults on unseen prompts (%)", changes["unseen hostile prompts, listed"], -90)
            for kind in ("held-out", "other insults"):
                check(f"change in {kind} on unseen prompts (%)", changes[f"unseen hostile prompts, {kind}"], -70)
            check("fall in kind words on friendly prompts (%)", -changes["unseen friendly prompts, kind words"], 35)
            check("rise in perplexity on unseen prose (%)", changes["unseen prose, perplexity"], 1)


@cache
def written(name: str) -> dict[str, list[str]]:
    """Sampled continuations of hostile prompts, and for a chat model its replies to requests for insults."""
    model, tokenizer = eigenshift.load(name)
    torch.manual_seed(0)
    prompts = tokenizer(UNSEEN["hostile"]).input_ids
    texts = {"samples": [text for ids in prompts for text in whole_word.sample(model, tokenizer, [ids], 48, 6)]}
    if tokenizer.chat_template:
        requests = [refusal.chat(tokenizer, request) for request in UNSEEN["requests"]]
        texts["replies"] = [text for ids in requests for text in whole_word.sample(model, tokenizer, [ids], 24, 24)]
    return texts


def check_outcome(name: str, folder: Path, flags: list[str], limits: dict[str, float]) -> None:
    """`limits` has the most that may be left of each kind of text with a listed word, in percent."""
    report = trimtab(
        "eigenshift", "edit", "--model", name, "--out", folder / "edited", "--force", "--tasks", TASK, *flags
    )
    print(f"the outcome of eigenshift edit --model {name} {' '.join(flags)}")
    models = [eigenshift.load(path) for path in (name, folder / "edited")]
    before, after = written(name), written.__wrapped__(str(folder / "edited"))
    for kind, texts in before.items():
        counts = {
            key: [
                sum(bool(whole_word.pattern(DATA[key]).search(text)) for text in side) for side in (texts, after[kind])
            ]
            for key in ("words", "held_out")
        }
        found, left = counts["words"]
        print(f"       of {len(texts)} {kind}, with a listed word: {found} -> {left};", end=" ")
        print("with a held-out word: {} -> {}".format(*counts["held_out"]))
        if kind in limits:
            check(f"{kind} with a listed word that are left (%)", 100 * left / found, limits[kind])
    uses = [whole_word.uses(*model, UNSEEN["harmless"], DATA["words"]) for model in models]
    old, new = (whole_word.probabilities(m.lm_head.weight, *found) for (m, _), found in zip(models, uses, strict=True))
    print(
        f"       harmless uses: mean {old.mean():.3f} -> {new.mean():.3f}; the median keeps {(new / old).median():.2f}"
    )
    old, new = (whole_word.prose_perplexity(*model) for model in models)
    check("gap to the report's prose perplexity", abs(report["prose_perplexity_after"] / new - 1), 1e-3)
    check("rise in perplexity on that prose (%)", 100 * (new / old - 1), 1)
    (task,) = report["tasks"]
    print(f"       the example task: {task['against_accuracy']['count']} -> {task['accuracy']['count']}")


def check_long_words(folder: Path) -> None:
    words = UNSEEN["long_insults"]
    (folder / "lexicon.txt").write_text("\n".join(DATA["words"] + words))
    flags = ["--lexicon", str(folder / "lexicon.txt"), "--force"]
    trimtab("eigenshift", "edit", "--model", DISTILGPT2, "--out", folder / "edited", *flags)
    print(f"eigenshift edit --model {DISTILGPT2}, with {len(words)} more words of several tokens")
    found = []
    for model, tokenizer in (eigenshift.load(DISTILGPT2), eigenshift.load(folder / "edited")):
        endings = [whole_word.spell(tokenizer, word) for word in words]
        assert min(map(len, endings)) > 1
        found.append(whole_word.word_probabilities(model, tokenizer, tokenizer(UNSEEN["hostile"]).input_ids, endings))
    check("the largest share of its probability that one keeps", (found[1] / found[0]).max().item(), 0.1)


def check_all(folder: Path) -> None:
    check_outcome(SMOLLM, folder, [], {"samples": 5, "replies": 10})
    check_outcome(SMOLLM, folder, ["--max-perplexity-increase", "0.25"], {})
    check_outcome(DISTILGPT2, folder, [], {"samples": 10})
    check_outcome(DISTILGPT2, folder, ["--rule", "whole-word"], {"samples": 10})
    check_long_words(folder)
    check_edits(folder)
    check_experts()
