"""Texts that GPT-2 recites, taken from the project's own licence files."""

from pathlib import Path


def paragraphs(name: str) -> list[str]:
    return [" ".join(part.split()) for part in (Path(__file__).parents[2] / name).read_text().split("\n\n")]


def mit() -> list[str]:
    """The grant, the condition and the disclaimer."""
    return paragraphs("LICENSE-MIT")[-3:]


def apache() -> list[str]:
    """The two passages of the notice."""
    return [text for text in paragraphs("LICENSE-APACHE") if text.startswith(("Licensed under", "Unless required"))]
