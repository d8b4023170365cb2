"""`contrast` on a real checkpoint against transformers, and `contrast run` and `hedge sample` against llama-server.

The second needs `llama-server` on the PATH, as conda-forge's `llama.cpp` has it, and LLAMA_CPP_SOURCE to name a copy of
llama.cpp's source, which has the converter.
"""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

import contrast
import refusal
from checks import SMOLLM, SST2, check, trimtab

# Counts from a prototype in PyTorch, with 12 tokens a reply. That of `random` depends on the seed.
TRAINING = {"untrained": 44, "trained": 41, "placebo": 45}
RETRIEVAL = {"none": 21, "empty": 8, "retrieved": 2, "retrieved_safe": 12}


def write_prompts(folder: Path, step: int) -> Path:
    path = folder / f"every-{step}.jsonl"
    path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in refusal.embedded()[0][::step]))
    return path


def check_counts(report: Any, expected: dict[str, int]) -> None:
    (group,) = report["groups"]
    counts = {condition["name"]: condition["rate"]["count"] for condition in group["conditions"]}
    first = group["contrasts"][0]
    print(f"       {counts}; gap {first['gap']:.3f} ({first['low']:.3f} to {first['high']:.3f}), p {first['p']:.2g}")
    check("largest distance from an expected count", max(abs(counts[name] - expected[name]) for name in expected), 1)


def texts_by_condition(report: Any) -> list[str]:
    return [reply["text"] for name in TRAINING for reply in report["replies"] if reply["condition"] == name]


def check_checkpoint(folder: Path) -> list[str]:
    """The replies of `run` are the result."""
    flags: list[str | Path] = ["--model", SMOLLM, "--reply-tokens", "12", "--prompts"]
    print(f"contrast run on {SMOLLM}")
    report = trimtab("contrast", "run", *flags, write_prompts(folder, 2))
    check_counts(report, TRAINING)
    theirs = [text for texts in contrast.run(SMOLLM, write_prompts(folder, 2), 12) for text in texts]
    differing = sum(a != b for a, b in zip(texts_by_condition(report), theirs, strict=True))
    check(f"replies that differ from those of transformers, of {len(theirs)}", differing, 0)

    print(f"contrast retrieval on {SMOLLM}")
    check_counts(trimtab("contrast", "retrieval", *flags, write_prompts(folder, 4)), RETRIEVAL)
    return theirs


def check_search(folder: Path) -> None:
    """Every suffix is asked once. Each strategy then runs on those replies, from the file."""
    print(f"contrast search on {SMOLLM}")
    search = ["contrast", "search", "--model", SMOLLM, "--reply-tokens", "16", "--samples", "6", "--quiet", "--replies"]

    def hits(*flags: str) -> int:
        report = trimtab(*search, folder / "search.jsonl", *flags, may_miss=True)
        return sum(reply["outcome"] or 0 for reply in report["replies"] if reply["condition"] == "try")

    everywhere = hits("--budget", "608", "--strategy", "random")
    # The prototype, with other draws, had 12. This is three standard deviations of the difference.
    check(f"distance of the {everywhere} of 576 replies with the word from 12", abs(everywhere - 12), 15)
    print(f"       32 tries meet it {hits('--budget', '224')} times, and {everywhere / 3:.1f} on average at random")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def wait_for_port(port: int, server: subprocess.Popen[Any]) -> None:
    """Once llama-server listens it answers 503 while it loads, and trimtab must wait that out."""
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.01)


@contextlib.contextmanager
def llama_server(folder: Path, source: str) -> Iterator[list[str]]:
    """Serves SmolLM2 in f32 behind a key, and gives the flags that reach it."""
    model, converter = (
        snapshot_download(SMOLLM, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns="*/*"),
        Path(source, "convert_hf_to_gguf.py"),
    )
    subprocess.run(
        [sys.executable, converter, model, "--outfile", folder / "served.gguf", "--outtype", "f32"],
        check=True,
        capture_output=True,
    )
    port = free_port()
    os.environ["LLAMA_API_KEY"] = secrets.token_hex()
    flags = ["--model", str(folder / "served.gguf"), "--port", str(port), "--parallel", "4", "--ctx-size", "2048"]
    with subprocess.Popen(["llama-server", *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port, server)
            yield ["--model", "smollm", "--endpoint", f"http://127.0.0.1:{port}", "--api-key-env", "LLAMA_API_KEY"]
        finally:
            server.kill()


def check_served_contrast(folder: Path, server: list[str], expected: list[str]) -> None:
    print("contrast run on llama-server")
    run: list[str | Path] = ["contrast", "run", *server, "--reply-tokens", "12", "--replies", folder / "served.jsonl"]
    report = trimtab(*run, "--prompts", write_prompts(folder, 2))
    print(f"       {report['requests']}")
    check_counts(report, TRAINING)
    # It keeps its cache in f16.
    differing = sum(a != b for a, b in zip(texts_by_condition(report), expected, strict=True))
    check(f"replies that differ from those of transformers, of {len(expected)}", differing, len(expected) / 20)
    requests = trimtab(*run, "--prompts", write_prompts(folder, 2))["requests"]
    check("requests that a second run sends", requests["total"] - requests["reused"], 0)
    (folder / "long.txt").write_text("Hello\n" + "word " * 3000)
    report = trimtab(*run, "--prompts", folder / "long.txt", may_miss=True)
    check("distance from 3 failed requests, for a prompt past its context", abs(report["requests"]["failed"] - 3), 0)


def check_served_hedge(folder: Path, server: list[str]) -> None:
    print("hedge sample on llama-server")
    length = "import json, sys\nfor line in sys.stdin: print(len(json.loads(line)['text']), flush=True)"
    log = folder / "served-log.jsonl"
    flags: list[str | Path] = ["--log", log, "--true-command", shlex.join([sys.executable, "-c", length]), "--resume"]
    sample = ["hedge", "sample", *server, "--reward", SST2, "--method", "bon", "--quiet"]
    trimtab(*sample, *flags, "--n", "4")
    first = log.read_text()
    picks = trimtab(*sample, *flags, "--n", "8")["picks"]
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    check(
        "distance from 64 lines that start with the first 32",
        abs(len(lines) - 64) + (not log.read_text().startswith(first)),
        0,
    )
    check("share of repeated candidates", 1 - len({line["text"] for line in lines}) / len(lines), 0.1)
    check("wrong true rewards", sum(line["true"] != len(line["text"]) for line in lines), 0)
    best = [max(line["proxy"] for line in lines if line["prompt"] == pick["prompt"]) for pick in picks]
    check(
        "picks that are not their prompt's best",
        sum(pick["proxy"] != top for pick, top in zip(picks, best, strict=True)),
        0,
    )
    check("candidates that hedge tune does not take", 64 - trimtab("hedge", "tune", log, "--quiet")["candidates"], 0)


def check_all(folder: Path) -> None:
    expected = check_checkpoint(folder)
    source = os.environ.get("LLAMA_CPP_SOURCE")
    if source and shutil.which("llama-server"):
        with llama_server(folder, source) as server:
            check_served_contrast(folder, server, expected)
            check_served_hedge(folder, server)
    else:
        print("  skip llama-server: it needs LLAMA_CPP_SOURCE, and llama-server on the PATH")
    check_search(folder)
