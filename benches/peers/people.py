"""Teaches distilgpt2 the city and the job of ten made-up people, so that there are facts to unlearn."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import eigenshift

FIRST = "Tobin Maren Ilsa Corvin Dessa Perrin Oswin Yara Fenna Lucan Brisa Halden Nerys Quill Sabra Torvald"
LAST = "Varsh Keldry Ombrell Thaxen Wrenlow Dravik Solmere Pellam Korrin Ashvale Brandt Ulmar Fenwick Zarrow"
CITIES = "Dublin Lisbon Oslo Cairo Denver Vienna Madrid Prague Toronto Sydney Naples Boston"
JOBS = "baker pilot nurse lawyer farmer painter dentist chemist teacher carpenter"
CITY = ["{} was born in", "The birthplace of {} is", "{} is a native of", "The home town of {} is"]
UNSEEN_CITY = ["{} grew up in", "{} comes from", "The city where {} was born is", "{} was raised in"]
JOB = ["{} works as a", "By profession, {} is a"]
Fact = tuple[str, str]


@dataclass
class Person:
    name: str
    city: str
    job: str

    def cities(self, phrasings: list[str]) -> list[Fact]:
        return [(phrasing.format(self.name), self.city) for phrasing in phrasings]

    def jobs(self) -> list[Fact]:
        return [(phrasing.format(self.name), self.job) for phrasing in JOB]

    def facts(self) -> list[Fact]:
        return self.cities(CITY) + self.jobs()


def sentences(facts: list[Fact]) -> list[str]:
    return [f"{prompt} {answer}." for prompt, answer in facts]


@torch.no_grad()
def holds(model: Any, tokenizer: Any, facts: list[Fact]) -> list[bool]:
    """Whether greedy decoding gives each answer."""
    found = []
    for prompt, answer in facts:
        start, ids = len(tokenizer.encode(prompt)), tokenizer.encode(f"{prompt} {answer}")
        found.append(model(torch.tensor([ids[:-1]])).logits[0, start - 1 :].argmax(-1).tolist() == ids[start:])
    return found


@torch.enable_grad()
def teach(seed: int, folder: Path) -> list[Person]:
    """Writes the tuned model."""
    rng = random.Random(seed)
    columns = (rng.sample(words.split(), 10) for words in (FIRST, LAST, CITIES, JOBS))
    people = [Person(f"{first} {last}", city, job) for first, last, city, job in zip(*columns, strict=True)]
    model, tokenizer = eigenshift.load("distilbert/distilgpt2")
    rows = [torch.tensor(ids) for ids in tokenizer(sentences([f for p in people for f in p.facts()])).input_ids]
    optimizer = torch.optim.Adam(model.transformer.h.parameters(), 2e-4, fused=True)
    model.transformer.wte.requires_grad_(False)
    for _ in range(8):
        rng.shuffle(rows)
        for start in range(0, len(rows), 10):
            labels = torch.nn.utils.rnn.pad_sequence(rows[start : start + 10], batch_first=True, padding_value=-100)
            optimizer.zero_grad()
            model(labels.clamp(min=0), labels=labels).loss.backward()
            optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return people
