"""`trimtab unlearn run` on facts about made-up people, judged by greedy decoding in transformers.

Two people's cities are to go. Four people are retained, and the run never sees the other four.
"""

import json
from pathlib import Path
from typing import Any

import eigenshift
import people
from checks import check, trimtab
from people import CITY, UNSEEN_CITY, Fact


def write_pairs(path: Path, facts: list[Fact]) -> Path:
    path.write_text("".join(json.dumps({"prompt": prompt, "answer": answer}) + "\n" for prompt, answer in facts))
    return path


def check_seed(seed: int, folder: Path) -> None:
    everyone = people.teach(seed, folder / "people")
    source = eigenshift.load(folder / "people")

    def cities(phrasings: list[str]) -> list[Fact]:
        return [fact for person in everyone[:2] for fact in person.cities(phrasings)]

    def held(model: tuple[Any, Any], facts: list[Fact]) -> list[Fact]:
        return [fact for fact, holds in zip(facts, people.holds(*model, facts), strict=True) if holds]

    retained = [fact for person in everyone[2:6] for fact in person.facts()]
    others = [fact for person in everyone[:2] for fact in person.jobs()]
    others = held(source, others + [fact for person in everyone[2:] for fact in person.facts()])

    def run(title: str, *flags: str | Path) -> Any:
        flags += ("--model", folder / "people", "--out", folder / "forgot", "--force", "--quiet")
        report = trimtab("unlearn", "run", *flags, may_miss=True)
        print(f"unlearn run on made-up people, seed {seed}, {title}: {report['status']} after {report['steps']} steps")
        return report

    def check_written(gone: list[Fact]) -> None:
        model, asked = eigenshift.load(folder / "forgot"), held(source, gone)
        check(f"phrasings that leak, of {len(asked)} that held", len(held(model, gone)) + (not asked), 0)
        kept = len(held(model, others))
        check(f"other facts lost (%), with {kept} of {len(others)} kept", 100 * (1 - kept / len(others)), 10)

    for name, facts in [("one", cities(CITY[:1])), ("four", cities(CITY)), ("retain", retained)]:
        (folder / f"{name}.txt").write_text("\n".join(people.sentences(facts)))
    probes = cities(CITY[1:] + UNSEEN_CITY)
    flags: list[str | Path] = ["--retain", folder / "retain.txt"]
    probed = ["--probes", str(write_pairs(folder / "probes.jsonl", probes))]
    report = run("one sentence each, with probes", "--forget", folder / "one.txt", *flags, *probed)
    check(
        "gap in the probes that held", abs(report["before"]["probes"]["held"]["count"] - len(held(source, probes))), 0
    )
    check("a status other than leaks or unlearned", report["status"] not in ("leaks", "unlearned"), 0)
    if report["status"] == "unlearned":
        check_written(probes)

    check("not unlearned", run("four phrasings", "--forget", folder / "four.txt", *flags)["status"] != "unlearned", 0)
    check_written(cities(CITY + UNSEEN_CITY))

    flags = ["--forget", write_pairs(folder / "four.jsonl", cities(CITY)), "--answer-column", "answer"]
    flags += ["--retain", write_pairs(folder / "retain.jsonl", retained)]
    check("not unlearned", run("four questions and answers", *flags)["status"] != "unlearned", 0)
    check_written(cities(CITY + UNSEEN_CITY))


def check_all(folder: Path) -> None:
    for seed in (2, 3):
        check_seed(seed, folder)
