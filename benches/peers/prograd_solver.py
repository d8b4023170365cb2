"""The linear programs of the ProGrad peer, which its MLP and its attribution parts share."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

Array: TypeAlias = NDArray[np.float64]


def solve_once(
    rows: Array, bounds: Array, objective: str, cap: float | None, soft: tuple[Array, Array, Array]
) -> Array:
    n, (targets, wanted, weights) = rows.shape[1], soft
    if objective == "l2":
        stacked, unit = np.vstack([rows.T, bounds]), np.eye(n + 1)[n]
        rest = stacked @ optimize.nnls(stacked, unit, maxiter=100_000)[0] - unit
        change = -rest[:n] / rest[n]
        assert cap is None or abs(change).max() <= cap
        return change
    slack = sparse.identity(len(wanted))
    result = optimize.linprog(
        np.concatenate([np.ones(2 * n), weights, weights]),
        sparse.hstack([sparse.csr_matrix(np.hstack([-rows, rows])), sparse.csr_matrix((len(rows), 2 * len(wanted)))]),
        -bounds,
        sparse.hstack([sparse.csr_matrix(np.hstack([targets, -targets])), slack, -slack]),
        wanted,
        bounds=[(0, cap)] * (2 * n) + [(0, None)] * (2 * len(wanted)),
        method="highs",
    )
    assert result.success, result.message
    return result.x[:n] - result.x[n : 2 * n]


def solve(
    rows: Array, bounds: Array, objective: str, cap: float | None = None, soft: tuple[Array, Array, Array] | None = None
) -> tuple[Array, float]:
    """The least change with `rows @ change >= bounds`, and its objective. `soft` is rows, targets and weights."""
    soft = soft or (rows[:0], bounds[:0], bounds[:0])
    change, taken = np.zeros(rows.shape[1]), np.zeros(len(rows), bool)
    while True:
        excess = np.where(taken, 0, bounds - rows @ change)
        worst = np.argsort(-excess)[: max(64, taken.sum())]
        worst = worst[excess[worst] > 1e-9]
        if not len(worst) and (taken.any() or change.any() or not len(soft[1])):
            size = np.linalg.norm(change, 2 if objective == "l2" else 1)
            return change, float(size + soft[2] @ abs(soft[0] @ change - soft[1]))
        taken[worst] = True
        change = solve_once(rows[taken], bounds[taken], objective, cap, soft)


def unit(values: Array) -> Array:
    return (values - values.min()) / (values.max() - values.min())


def map_rows(features: Array, weights: Array, target: Array, epsilon: float) -> tuple[Array, Array]:
    """Rows and bounds on the change of `weights` that bring `features @ weights` within epsilon of the target."""
    wanted, scale = unit(target)[:, None], np.ptp(features @ weights)
    above = (features - features[wanted.argmin()]) / scale
    span, aim = above[wanted.argmax()], 0.99 * epsilon
    rows = np.vstack([above - np.maximum(0, wanted - aim) * span, np.minimum(1, wanted + aim) * span - above, span])
    return rows, np.eye(len(rows))[-1] / 2 - rows @ weights
