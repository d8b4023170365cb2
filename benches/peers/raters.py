"""The peer of `trimtab raters groups` and `severity` at their defaults, in pandas and NumPy on counts.

raters.py write FOLDER    a made-up table of 13,036 ratings by 262 raters in 18 groups, and one ten times as long
raters.py groups|severity RATINGS PROFILES
"""

import json
import sys
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
RATERS, ITEMS, RATINGS, DEALS = 262, 1500, 13_036, 999
GROUPS = {"gender": 3, "race": 5, "age": 10}


def write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    profiles = {name: [f"{name} {seat % count}" for seat in rng.permutation(RATERS)] for name, count in GROUPS.items()}
    pd.DataFrame({"rater": range(RATERS)} | profiles).to_csv(folder / "profiles.csv", index=False)
    for times in (1, 10):
        items, raters = np.divmod(rng.choice(times * ITEMS * RATERS, times * RATINGS, replace=False), RATERS)
        harm = rng.normal(size=times * ITEMS)[items] + 0.5 * rng.normal(size=RATERS)[raters]
        ratings = np.clip(np.round(2 + harm + 0.7 * rng.normal(size=len(items))), 0, 4).astype(int)
        table = pd.DataFrame({"item": items, "rater": raters, "rating": ratings})
        table.to_csv(folder / f"ratings-{times}.csv", index=False)


def distances(totals: Floats) -> Floats:
    """The squared differences of mid-ranks, `[groups, values, values]`."""
    ranks = totals.cumsum(1) - totals / 2
    return (ranks[:, :, None] - ranks[:, None, :]) ** 2


def gaps(own: Floats, everyone: Floats) -> Floats:
    """Alpha less XRR for each group. Counts are `[groups, values, items]`."""
    rest, sizes = everyone - own, own.sum(1, keepdims=True)
    others = everyone.sum(0) - sizes

    def summed(counts: Floats, items: Any) -> Floats:
        return (counts @ items.astype(float).mT)[..., 0]

    def total_distance(pairs: Floats, distance: Floats) -> Floats:
        return np.einsum("gkl,gkl->g", pairs, distance)

    paired = summed(own, sizes > 1)
    distance = distances(paired)
    observed = total_distance((own * ((sizes > 1) / np.maximum(sizes - 1, 1))) @ own.mT, distance)
    alpha = 1 - (paired.sum(1) - 1) * observed / total_distance(paired[:, :, None] * paired[:, None], distance)

    is_shared = sizes * others > 0
    first, second = summed(own, is_shared), summed(rest, is_shared)
    distance, a, b = distances(first + second), first.sum(1), second.sum(1)
    observed = total_distance((own * ((sizes + others) / np.maximum(sizes * others, 1))) @ rest.mT, distance) / (a + b)
    return alpha - 1 + observed * a * b / total_distance(first[:, :, None] * second[:, None], distance)


def chances(own: Floats, everyone: Floats, ranks: Floats) -> Floats:
    """The chance of rating above the rest, from each group's sum of ranks within an item."""
    sizes, totals = own.sum(1), everyone.sum(0)
    pairs = sizes * (totals - sizes)
    weights = totals * (pairs > 0)
    above = np.einsum("gki,ki->gi", own, ranks) - sizes**2 / 2
    return (weights * above / np.maximum(pairs, 1)).sum(1) / weights.sum(1)


def test(verb: str, ratings: Any, profiles: Any) -> list[dict[str, Any]]:
    values, items = pd.factorize(ratings["rating"], sort=True)[0], pd.factorize(ratings["item"])[0]
    shape = (values.max() + 1, items.max() + 1)
    cells, raters = np.ravel_multi_index((values, items), shape), profiles.index.get_indexer(ratings["rater"])
    everyone = np.bincount(cells, minlength=np.prod(shape)).reshape(shape).astype(float)
    ranks, ones = everyone.cumsum(0) - everyone / 2, np.ones(len(cells))

    def figures(seats: Any, groups: int) -> Floats:
        own = np.bincount(seats[raters] * everyone.size + cells, ones, groups * everyone.size).reshape(groups, *shape)
        return gaps(own, everyone) if verb == "groups" else chances(own, everyone, ranks)

    rng, found = np.random.default_rng(0), []
    for attribute in GROUPS:
        seats, names = pd.factorize(profiles[attribute], sort=True)
        real = figures(seats, len(names))
        dealt = np.stack([figures(rng.permutation(seats), len(names)) for _ in range(DEALS)])
        smaller = np.minimum((dealt >= real - 1e-12).sum(0), (dealt <= real + 1e-12).sum(0))
        found += [
            {"gap" if verb == "groups" else "higher": figure, "p_value": min(1.0, 2 * (1 + count) / (DEALS + 1))}
            for figure, count in zip(real.tolist(), smaller.tolist(), strict=True)
        ]
    return found


def read(ratings: str | Path, profiles: str | Path) -> tuple[Any, Any]:
    return pd.read_csv(ratings), pd.read_csv(profiles, index_col="rater")


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]))
    else:
        groups = test(sys.argv[1], *read(*sys.argv[2:]))
        # The deals are not ours, so only the figures can be equal.
        print(json.dumps({"groups": [{key: group[key] for key in group if key != "p_value"} for group in groups]}))
