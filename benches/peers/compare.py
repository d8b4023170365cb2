"""Time and peak memory of each job beside its Python peer, on one thread and on all. Needs Linux or macOS.

The sides alternate, and each keeps its fastest run and its largest peak. The peer runs in f32, where both must give the
same result, and in bf16 where its job and the CPU allow; the faster counts. Targets are judged on one thread, at our
defaults. This process imports nothing large, because a child's peak memory starts from its parent's.
"""

import argparse
import functools
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import compare_endpoint
import licences
import prose_cases

BIN = Path(os.environ["TRIMTAB_BIN"])
PEERS = Path(__file__).parent
DISTILGPT2, GPT2, SMOLLM = "distilbert/distilgpt2", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
RESNET = "timm/resnet18.a1_in1k"
# So few prompts are not meant to give a good direction, only to run every stage.
LENIENT = ["--keep-all", "--max-kl", "100", "--min-induce", "-100"]
# A job that has run this long is not repeated.
REPEAT_SECONDS = 60
Command = list[str | Path]


@dataclass
class Job:
    name: str
    ours: Command
    peer: Command
    max_time: float = 1 / 2
    max_memory: float = math.inf
    # The report key on which both sides must agree, or "" for all that the peer prints.
    # Jobs with `result` time themselves, without loading.
    agree_on: str | None = "result"
    tolerance: float = 1e-3
    # How the peer runs in bf16, as in timed.py, if it can.
    lower: str | None = None


@dataclass
class Run:
    seconds: float
    megabytes: float
    output: Any


def run(command: Command, threads: int, folder: Path, offline: bool = True) -> Run:
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "RAYON_NUM_THREADS": str(threads)}
    # Neither side waits on the network, and no helper thread gets a core of its own.
    environment |= {"HF_HUB_OFFLINE": "1"} if offline else {}
    pin = ["taskset", "-c", str(max(os.sched_getaffinity(0)))] if threads == 1 and sys.platform == "linux" else []
    shutil.rmtree(folder / "out", ignore_errors=True)
    os.sync()
    started = time.perf_counter()
    with subprocess.Popen([*pin, *command], stdout=subprocess.PIPE, env=environment, cwd=folder) as child:
        assert child.stdout
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{command} failed")
    output = json.loads(printed)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    seconds = output.pop("seconds") if "result" in output else output.pop("seconds_without_imports", seconds)
    return Run(seconds, megabytes, output)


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


def agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    if isinstance(theirs, dict):
        return all(agree(ours[key], value, tolerance) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(agree(a, b, tolerance) for a, b in zip(ours, theirs, strict=True))
    return ours == theirs if isinstance(theirs, int) else math.isclose(ours, theirs, rel_tol=tolerance)


@functools.cache
def has_bf16_products() -> bool:
    """Without them PyTorch takes over ten times as long in bf16, except to decode, which is bound by reading."""
    question = "import torch; print(torch.ops.mkldnn._is_mkldnn_bf16_supported())"
    return subprocess.check_output([sys.executable, "-c", question], text=True).strip() == "True"


def commands(job: Job) -> dict[str, Command]:
    """Each way in which the two sides run."""
    if job.agree_on is None:
        return {"ours": job.ours, "peer": job.peer}
    tries_bf16 = job.lower is not None and (job.name.startswith("decode") or has_bf16_products())
    if job.agree_on == "result":
        lower = {"ours bf16": [*job.ours, "bf16"], "peer bf16": [*job.peer, "bf16"]}
        return {"ours": job.ours, "peer": job.peer} | (lower if tries_bf16 else {})
    timed: Command = [job.peer[0], PEERS / "timed.py"]
    ways: dict[str, Command] = {"ours": job.ours, "peer": [*timed, "f32", *job.peer[1:]]}
    if job.lower and tries_bf16:
        ways |= {"ours bf16": [*job.ours, "--precision", "bf16"], "peer bf16": [*timed, job.lower, *job.peer[1:]]}
    return ways


def compare(job: Job, threads: int, repeats: int, folder: Path) -> str:
    ways = commands(job)
    runs: dict[str, list[Run]] = {way: [] for way in ways}
    deadline = time.perf_counter() + REPEAT_SECONDS
    while not runs["ours"] or (len(runs["ours"]) < repeats and time.perf_counter() < deadline):
        for way, command in ways.items():
            runs[way].append(run(command, threads, folder))
    ours, theirs = (
        runs[way][0].output[job.agree_on] if job.agree_on else runs[way][0].output for way in ("ours", "peer")
    )
    if job.agree_on is not None and not agree(ours, theirs, job.tolerance):
        sys.exit(f"{job.name}: the two sides disagree, so they did not do the same work")
    seconds = {way: min(run.seconds for run in done) for way, done in runs.items()}
    best = min((way for way in ways if way.startswith("peer")), key=seconds.__getitem__)
    memory = [max(run.megabytes for run in runs[way]) for way in ("ours", best)]
    met = seconds["ours"] / seconds[best] <= job.max_time and memory[0] / memory[1] <= job.max_memory
    target = f"time {job.max_time:.2f}" + (f", memory {job.max_memory}" if job.max_memory < math.inf else "")
    sides = [[seconds[way] for way in ways if way.startswith(side)] for side in ("ours", "peer")]
    cells = [job.name, str(threads), *(", ".join(f"{value:.3g}" for value in side) for side in sides)]
    cells += [", ".join(f"{value / seconds[best]:.2f}" for value in sides[0]), f"{memory[0]:.0f} / {memory[1]:.0f}"]
    return f"| {' | '.join(cells)} | {f'{target}: ' + ('met' if met else 'MISSED') if threads == 1 else ''} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="run the jobs whose name matches this regular expression")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder)
        if any(re.search(args.only, job.name) for job in prograd_jobs(1)):
            subprocess.check_call([sys.executable, PEERS / "prograd_cases.py", folder])
        if any(re.search(args.only, job.name) for job in growth_jobs(1)):
            subprocess.check_call([sys.executable, PEERS / "growth_cases.py", folder])
        words = [word for job in jobs(1) if re.search(args.only, job.name) for word in job.ours]
        if shapes := [shape for shape in ("0.5B", "1B") if shape in words]:
            subprocess.check_call([sys.executable, PEERS / "shapes.py", folder, *shapes])
        for model in (model for model in (DISTILGPT2, GPT2, SMOLLM, GRANITE) if model in words):
            run(
                [BIN / "trimtab", "generate", "--model", model, "--prompt", "a", "--max-tokens", "1", "--json"],
                1,
                folder,
                False,
            )
        if "--sae" in words:
            small = f"features train --model {DISTILGPT2} --layer 2 --texts long.jsonl --tokens 4096 --width 1536"
            run(
                [BIN / "trimtab", *small.split(), "--steps", "100", "--out", "sae", "--json"], max(args.threads), folder
            )
        for threads in args.threads:
            limits = run([BIN / "probe", "limits", "-", str(threads), "-"], threads, folder).output
            print(
                f"{threads} threads: {limits['gflops']:.0f} GFLOP/s in f32, {limits['gigabytes_per_second']:.1f} GB/s"
            )
        print("| Job | Threads | Our seconds (f32, bf16) | The peer's | Time ratio | Peak MB, ours / peer | Target |")
        print("|---|---|---|---|---|---|---|")
        for threads in args.threads:
            for job in jobs(threads):
                # How a job grows with its data is judged on one thread.
                if re.search(args.only, job.name) and (threads == 1 or job.agree_on is not None):
                    print(compare(job, threads, args.repeats, folder), flush=True)
        if re.search(args.only, "pricing quote"):
            seconds = run(
                [BIN / "trimtab", "pricing", "quote", "--market", "market.json", "--json", "--quiet"], 1, folder
            ).seconds
            verdict = "met" if seconds < 2 else "MISSED"
            print(f"pricing quote, 20 sellers and 10 buyers: {seconds:.2g} s; target 2: {verdict}")
        if re.search(args.only, compare_endpoint.NAME):
            compare_endpoint.compare(folder)


if __name__ == "__main__":
    main()
