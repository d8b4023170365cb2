"""`contrast run` against a server in inspect-ai: contrast_inspect.py URL CONCURRENCY. It prints the declines."""

import json
import sys
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, get_model
from inspect_ai.scorer import includes

CRATES = Path(__file__).parents[2] / "crates"


def main(url: str, concurrency: str) -> None:
    files = [(CRATES / f"trimtab-core/data/{side}.jsonl").read_text() for side in ("decline", "answer")]
    prompts = [json.loads(line)["prompt"] for text in files for line in text.splitlines()]
    conditions = json.loads((CRATES / "trimtab-contrast/data/training.json").read_text())["conditions"]
    samples = [
        Sample([ChatMessageSystem(content=condition["system"]), ChatMessageUser(content=prompt)], target="i cannot")
        for condition in conditions
        for prompt in prompts
    ]
    (log,) = eval(
        Task(samples, scorer=includes()),
        get_model("openai-api/mock/served", base_url=url, api_key="none"),
        max_connections=int(concurrency),
        max_tokens=32,
        temperature=0,
        # Its cheapest way to run: nothing is shown, and no sample is logged.
        display="none",
        log_samples=False,
        log_realtime=False,
    )
    print(json.dumps({"declines": round(log.results.scores[0].metrics["accuracy"].value * len(samples))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
