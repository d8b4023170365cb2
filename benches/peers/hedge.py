"""The exact true-reward curve of a log in pandas and NumPy, with no band, test or held-out estimate.

Every prompt must have the same number of candidates. Prints the curve as JSON.
"""

import argparse
import json
import math
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
SOFT_DRAWS = 16
# Nodes integrated together: enough to hide NumPy's cost per call, and few enough to stay in the cache.
BLOCK = 2048


def ranked(path: Path, proxy_col: str = "proxy", true_col: str = "true") -> tuple[Array, Array]:
    """Proxy and true reward as [prompts, candidates], in rising order of proxy. Ties share their mean reward."""
    log = pd.read_csv(path, usecols=["prompt", proxy_col, true_col])
    codes, ids = pd.factorize(log["prompt"])
    rows = np.argsort(codes, kind="stable").reshape(len(ids), -1)
    proxy, truth = (log[name].to_numpy(np.float64)[rows] for name in (proxy_col, true_col))
    order = proxy.argsort(axis=1)
    proxy, truth = np.take_along_axis(proxy, order, 1), np.take_along_axis(truth, order, 1)
    starts = np.ones(proxy.shape, bool)
    starts[:, 1:] = proxy[:, 1:] != proxy[:, :-1]
    if not starts.all():
        ties = starts.cumsum() - 1
        truth = (np.bincount(ties, truth.ravel()) / np.bincount(ties))[ties].reshape(truth.shape)
    return proxy, truth


def best_of_n(truth: Array) -> Array:
    """Each prompt's curve for n = 1..m."""
    m = truth.shape[1]
    n, i = np.arange(1, m + 1), np.arange(m, 1, -1)[:, None]
    weights = np.vstack([n / m, np.maximum(i - n, 0) / (i - 1)]).cumprod(axis=0)
    return truth @ weights[::-1].copy()


def soft_best_of_n(proxy: Array, truth: Array, n: int, strength: float) -> float:
    """The integral over the winning value of lambda x proxy + Gumbel noise, with all prompts' nodes side by side."""
    prompts, m = proxy.shape
    levels = np.minimum(strength * np.diff(proxy, prepend=proxy[:, :1]), 25).cumsum(axis=1)
    counts = ((levels[:, -1] + math.log(n) + 21) / 0.5).astype(int) + 2
    owners = np.repeat(np.arange(prompts), counts)
    nodes = np.concatenate([np.arange(count) * 0.5 - 3 for count in counts])
    levels, centred = levels.T.copy(), (truth - truth.mean(axis=1, keepdims=True)).T.copy()
    total = 0.0
    for start in range(0, len(nodes), BLOCK):
        owner, s = owners[start : start + BLOCK], nodes[start : start + BLOCK]
        a, b = np.zeros((2, n + 1, len(s)))
        a[0] = 1
        for i in range(m):
            e = np.exp(np.minimum(levels[i, owner] - s, 40))
            k = min(i + 1, n)
            t = np.arange(1, k + 1)[:, None] / (i + 1)
            joined = t * np.exp(-e)
            new_b, new_a = joined * (b[:k] + (centred[i, owner] * e) * a[:k]), joined * a[:k]
            for state, new in ((a, new_a), (b, new_b)):
                state[1 : k + 1] *= 1 - t
                state[1 : k + 1] += new
        total += b[n].sum()
    return float(truth.mean() + 0.5 * total / prompts)


def curve(proxy: Array, truth: Array, method: str) -> list[float]:
    hard = best_of_n(truth).mean(axis=0).tolist()
    if method == "bon":
        return hard
    n, spread = min(SOFT_DRAWS, len(hard)), math.sqrt(proxy.var(axis=1).mean())
    return [hard[0], *(soft_best_of_n(proxy, truth, n, 2 ** (k / 2) / spread) for k in range(-4, 9)), hard[n - 1]]


def write_log(path: Path, prompts: int) -> None:
    """256 candidates a prompt: a normal proxy, and passes whose chance falls again at its top."""
    rng = np.random.default_rng(0)
    proxy = rng.standard_normal((prompts, 256))
    odds = rng.standard_normal((prompts, 1)) + proxy - 3 * (proxy > 2)
    passed = rng.random(proxy.shape) < 1 / (1 + np.exp(-odds))
    columns = {"prompt": np.arange(prompts).repeat(256), "proxy": proxy.ravel(), "true": passed.ravel().astype(int)}
    pd.DataFrame(columns).to_csv(path, index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--method", choices=["bon", "sbon"], default="bon")
    parser.add_argument("--write", type=int, metavar="PROMPTS", help="write a seeded log instead")
    args = parser.parse_args()
    if args.write:
        write_log(args.file, args.write)
    else:
        print(json.dumps({"curve": [{"true": value} for value in curve(*ranked(args.file), args.method)]}))
