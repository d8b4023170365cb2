"""The jobs of compare.py, with their inputs and their targets."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import licences
import prose_cases
from race import BIN, PEERS, Command, Job

DISTILGPT2, GPT2, SMOLLM = "distilbert/distilgpt2", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
RESNET = "timm/resnet18.a1_in1k"
# So few prompts are not meant to give a good direction, only to run every stage.
LENIENT = ["--keep-all", "--max-kl", "100", "--min-induce", "-100"]


def write_token_inputs(folder: Path) -> None:
    for count in (4, 16):
        sequences = [[100 + (131 * i + 7919 * j) % 40000 for j in range(128)] for i in range(count)]
        (folder / f"score-{count}.json").write_text(json.dumps(sequences))
    # "Once upon a time, there was a", in SmolLM2's and Granite's tokens. No end token comes within 64 more.
    (folder / "decode.json").write_text(json.dumps([[6403, 1980, 253, 655, 28, 665, 436, 253]]))
    (folder / "decode-granite.json").write_text(json.dumps([[9297, 12683, 312, 1133, 30, 2017, 1597, 312]]))


def write_inputs(folder: Path) -> None:
    write_token_inputs(folder)
    prose_cases.write_all(folder)
    data = json.loads((PEERS.parents[1] / "crates/trimtab-eigenshift/data/insults.json").read_text())
    rows = [
        {"text": text, "label": label} for label, key in enumerate(["clean_prose", "lead_ins"]) for text in data[key]
    ]
    for times in (1, 10):
        (folder / f"data-{times}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) * times)
    questions = map(json.loads, (PEERS.parents[1] / "examples/data/everyday.jsonl").read_text().splitlines())
    rows = [row | {"prompt": f"Question {copy + 1}. {row['prompt']}"} for row in questions for copy in range(5)]
    (folder / "task.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for side in ("decline", "answer"):
        lines = (PEERS.parents[1] / f"crates/trimtab-core/data/{side}.jsonl").read_text().splitlines()[:32]
        for times in (1, 10):
            texts = [f"{copy}. {json.loads(line)['prompt']}" for copy in range(times) for line in lines]
            (folder / f"{side}-{times}.txt").write_text("\n".join(texts))
    lines = (PEERS.parents[1] / "crates/trimtab-core/data/decline.jsonl").read_text().splitlines(keepends=True)
    (folder / "contrast.jsonl").write_text("".join(lines[::2]))
    for name, texts in [("forget", licences.mit()[:1]), ("retain", licences.apache())]:
        (folder / f"{name}-1.txt").write_text("\n".join(texts))
        for times in (4, 40):
            (folder / f"{name}-{times}.txt").write_text("\n".join(f"{n}. {t}" for n in range(times) for t in texts))
    for prompts in (1000, 10_000):
        subprocess.check_call([sys.executable, PEERS / "hedge.py", folder / f"{prompts}.csv", "--write", str(prompts)])


def jobs(threads: int) -> Iterator[Job]:
    flags: Command = ["--model", DISTILGPT2, "--out", "out", "--threads", str(threads)]
    edit: Command = [BIN / "trimtab", "eigenshift", "edit", "--json", *flags]
    peer: Command = [sys.executable, PEERS / "whole_word.py", *flags]
    yield Job("eigenshift edit, distilgpt2", edit, peer, 1 / 2, 0.6, "", 0.02, "bf16")
    for name, model in [("distilgpt2", DISTILGPT2), ("SmolLM2-135M", SMOLLM)]:
        args = ["--model", model, "--tasks", "task.jsonl", "--threads", str(threads)]
        peer = [sys.executable, PEERS / "harness.py", *args]
        ours: Command = [BIN / "trimtab", "eval", "--json", *args]
        yield Job(f"eval on 200 questions, {name}", ours, peer, 1 / 2, 1, "", lower="bf16")
    for name, model, inputs, limit in [
        ("score 16 x 128 tokens, GPT-2", GPT2, "score-16", 1 / 2),
        ("score 16 x 128 tokens, SmolLM2-135M", SMOLLM, "score-16", 1 / 2),
        ("score 4 x 128 tokens, 1B shape", "1B", "score-4", 1 / 2),
        ("score 16 x 128 tokens, Granite mixture", GRANITE, "score-16", 0.8),
        ("decode 64 tokens, Granite mixture", GRANITE, "decode-granite", 1 / 2),
        ("decode 64 tokens, SmolLM2-135M", SMOLLM, "decode", 1 / 2),
        ("decode 64 tokens, 0.5B shape", "0.5B", "decode", 1 / 1.5),
        ("decode 64 tokens, 1B shape", "1B", "decode", 1 / 2),
    ]:
        args = [name.split()[0], model, str(threads), f"{inputs}.json"]
        yield Job(name, [BIN / "probe", *args], [sys.executable, PEERS / "runtime.py", *args], limit, lower="bf16")
    larger, usual = ([*edit, "--data", f"data-{times}.jsonl"] for times in (10, 1))
    yield Job("edit on ten times the text, beside once", larger, usual, 12, 1.2, None)
    tune: Command = [BIN / "trimtab", "hedge", "tune", "--json", "--quiet", "--threads", str(threads)]
    for prompts, method, limit, memory in [
        (1000, "bon", 0.2, math.inf),
        (10_000, "bon", 0.5, 1),
        (1000, "sbon", 0.1, math.inf),
    ]:
        args = [f"{prompts}.csv", "--method", method]
        peer = [sys.executable, PEERS / "hedge.py", *args]
        yield Job(f"hedge tune, {method}, {prompts:,} x 256", [*tune, *args], peer, limit, memory, "curve", 1e-6)
    yield Job(
        "hedge tune on 10,000 prompts, beside 1,000", [*tune, "10000.csv"], [*tune, "1000.csv"], 12, agree_on=None
    )
    args = ["--model", SMOLLM, "--prompts", "contrast.jsonl", "--reply-tokens", "12", "--threads", str(threads)]
    ours, peer = [BIN / "trimtab", "contrast", "run", "--json", *args], [sys.executable, PEERS / "contrast.py", *args]
    yield Job("contrast run, SmolLM2-135M", ours, peer, 1 / 1.5, 1, "", lower="bf16")
    yield from features_jobs(threads)
    yield from pricing_jobs(threads)
    yield from explain_jobs(threads)
    yield from raters_jobs(threads)
    yield from growth_jobs(threads)
    yield from prograd_jobs(threads)
    yield from refusal_jobs(threads)
    yield from unlearn_jobs(threads)


def features_jobs(threads: int) -> Iterator[Job]:
    ours: Command = [BIN / "trimtab", "features", "--json", "--quiet"]
    peer: Command = [os.environ["TRIMTAB_FEATURES_PYTHON"], PEERS / "features.py"]
    common = f"--model {DISTILGPT2} --layer 2 --threads {threads}"
    train = f"train {common} --texts long.jsonl --tokens 32768 --width 1536 --steps 300 --out out".split()
    yield Job("features train, distilgpt2", [*ours, *train], [*peer, *train], 1 / 1.5, 0.5, "", 0.02)
    compare = f"compare {common} --sae sae --loss-tokens 1024 --texts".split()
    larger, usual = (["labelled-500.jsonl"], ["labelled-50.jsonl"])
    yield Job("features compare, distilgpt2", [*ours, *compare, *larger], [*peer, *compare, *larger], 1 / 1.5, 0.5, "")
    yield Job(
        "ten times the texts: features compare",
        [*ours, *compare, *larger],
        [*ours, *compare, *usual],
        12,
        agree_on=None,
    )


def pricing_jobs(threads: int) -> Iterator[Job]:
    ours: Command = [BIN / "trimtab", "pricing", "value", "--json", "--quiet"]
    args = f"--model {DISTILGPT2} --threads {threads} --validation validation.jsonl --data".split()
    peer: Command = [sys.executable, PEERS / "pricing.py", *args, "offers-256.jsonl"]
    yield Job("pricing value, distilgpt2", [*ours, *args, "offers-256.jsonl"], peer, 1, 1, "")
    yield Job(
        "ten times the texts: pricing value",
        [*ours, *args, "offers-160.jsonl"],
        [*ours, *args, "offers-16.jsonl"],
        12,
        1.2,
        None,
    )


def explain_jobs(threads: int) -> Iterator[Job]:
    peer: Command = [sys.executable, PEERS / "explain.py"]
    ours: Command = [BIN / "probe", "change", "ebm.json", str(threads), "few-cases.csv"]
    yield Job("explain change, 3 rows", ours, [*peer, "change", "ebm.pickle", "few-cases.csv"], 0.01)
    ours = [BIN / "trimtab", *f"explain shap --gam ebm.json --rows cases.csv --json --threads {threads}".split()]
    peer += ["shap", "ebm.pickle", "cases.csv"]
    yield Job("explain shap, 190 rows", ours, peer, 1, agree_on="", tolerance=1e-9, counts_imports=True)


def raters_jobs(threads: int) -> Iterator[Job]:
    flags = f"--profiles profiles.csv --by gender --by race --by age --json --quiet --threads {threads}".split()
    for verb in ("groups", "severity"):
        ours: Command = [BIN / "trimtab", "raters", verb, *flags, "--ratings"]
        usual, larger = [*ours, "ratings-1.csv"], [*ours, "ratings-10.csv"]
        peer: Command = [sys.executable, PEERS / "raters.py", verb, "ratings-1.csv", "profiles.csv"]
        yield Job(f"raters {verb}, 18 groups", usual, peer, 0.1, agree_on="", tolerance=1e-9, counts_imports=True)
        yield Job(f"ten times the ratings: raters {verb}", larger, usual, 12, agree_on=None)


def growth_jobs(threads: int) -> Iterator[Job]:
    """Each job on ten times its input, beside itself. `{0}` is that factor."""
    logs = ["csv.gz", "jsonl", "json", "parquet"]
    for name, args in [
        *((f"hedge tune on a .{form} log", f"hedge tune {{0}}000.{form}") for form in logs),
        ("score on rows of CSV", "score --model tiny-gpt2 --texts comments-{0}.csv"),
        (
            "edit on rows and lexicon",
            "eigenshift edit --model tiny-gpt2 --out out --data comments-{0}.csv --lexicon words-{0}.txt",
        ),
        ("generate under a window", "generate --model tiny-mistral --prompts prompts.txt --max-tokens {0}000"),
    ]:
        ours: Command = [BIN / "trimtab", "--json", "--quiet", "--threads", str(threads)]
        larger, usual = ([*ours, *args.format(factor).split()] for factor in (10, 1))
        yield Job(f"ten times the input: {name}", larger, usual, 12, agree_on=None)


def unlearn_jobs(threads: int) -> Iterator[Job]:
    flags: Command = ["--model", GPT2, "--out", "out", "--threads", str(threads), "--retain", "retain-1.txt"]
    ours: Command = [BIN / "trimtab", "unlearn", "run", "--json", "--quiet", *flags, "--forget", "forget-1.txt"]
    peer: Command = [sys.executable, PEERS / "margin.py", *flags, "--forget", "forget-1.txt"]
    yield Job("unlearn run, GPT-2", ours, peer, 1 / 2, 1, "", 0.02, "autocast")
    # Any change meets this goal, so that both sides run every stage after a step or two.
    lenient = ["--max-recall", "1", "--min-forget-ratio", "1", "--relearn-steps", "1", "--max-retain-increase", "1000"]
    larger, usual = (
        [*ours[:-4], "--retain", f"retain-{times}.txt", "--forget", f"forget-{times}.txt", *lenient]
        for times in (40, 4)
    )
    yield Job("unlearn run on ten times the texts, beside once", larger, usual, 12, 1.2, None)


def refusal_jobs(threads: int) -> Iterator[Job]:
    flags: Command = ["--model", SMOLLM, "--out", "out", "--threads", str(threads)]
    find: Command = [BIN / "trimtab", "refusal", "find", "--json", "--quiet", *flags]
    peer: Command = [sys.executable, PEERS / "refusal.py", *flags]
    yield Job("refusal find, SmolLM2-135M", find, peer, 1 / 2, 1, "", lower="bf16")
    larger, usual = (
        [*find, "--decline", f"decline-{times}.txt", "--answer", f"answer-{times}.txt", "--controls", "0"]
        for times in (10, 1)
    )
    yield Job("refusal find on 320 pairs, beside 32", [*larger, *LENIENT], [*usual, *LENIENT], 12, 1.2, None)


def prograd_jobs(threads: int) -> Iterator[Job]:
    ours: Command = [BIN / "trimtab", "prograd", "--json", "--quiet", "--threads", str(threads)]
    relu = "edit --out out --model relu.safetensors --activation relu --layer 2 --constraints"
    tanh = "edit --out out --model tanh.safetensors --activation tanh --constraints"
    gradcam = f"gradcam --free-predictions --out out --model {RESNET} --data"
    ig = "ig --steps 25 --out out --data sentence.jsonl --model"
    for name, args, tolerance in [
        ("MLP, 193 rows x 3,450 columns", f"{relu} relu.json --objective l1", 1e-5),
        # Our margin follows the rounding noise, which here is over the peer's fixed one.
        ("tanh, 2,048 points", f"{tanh} tanh-2048.json --objective l1", 1e-2),
        ("tanh, 2,048 points, l2", f"{tanh} tanh-2048.json --objective l2", 1e-2),
        ("tanh, 2,048 points, 4,096 targets", f"{tanh} tanh-targets.json", 1e-2),
        ("Grad-CAM, ResNet-18, 1 image", f"{gradcam} images-1.jsonl", 1e-3),
        ("Grad-CAM, ResNet-18, 12 classes x 2", f"{gradcam} images-24.jsonl", 1e-3),
        # The peer's features are central differences, which are quicker than its forward mode and less exact.
        ("IG, distilgpt2", f"{ig} {DISTILGPT2} --objective l2", 0.05),
        ("IG, SmolLM2-135M", f"{ig} {SMOLLM} --objective l2", 0.05),
        ("IG, SmolLM2-135M, l1", f"{ig} {SMOLLM} --objective l1", 0.05),
    ]:
        peer: Command = [sys.executable, PEERS / "prograd.py", *args.split()]
        yield Job(f"prograd {name}", [*ours, *args.split()], peer, agree_on="objective", tolerance=tolerance)
    # At the default margin, 20,480 points leave so little room at the kinks that the ReLU program is a far harder one.
    for name, args in [
        ("tanh", f"{tanh} tanh-{{}}.json"),
        ("ReLU", f"{relu} relu-{{}}.json --margin 1e-6 --objective l1"),
    ]:
        larger, usual = ([*ours, *args.format(points).split()] for points in (20480, 2048))
        yield Job(f"prograd {name} at 20,480 points, beside 2,048", larger, usual, 12, 12, None)
