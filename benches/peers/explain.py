"""The peers of `trimtab explain` on an Explainable Boosting Machine (EBM) of two classes and numeric features.

explain.py write FOLDER       trains a default EBM on the breast-cancer data, and saves it with every third row
explain.py shap MODEL ROWS    InterpretML's own term scores
explain.py change MODEL ROWS  smallest changes, from an integer program in SciPy's HiGHS
"""

import json
import pickle
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Places: TypeAlias = NDArray[np.intp]
# The integer program takes seconds for a row, so it gets this many.
SOLVED_ROWS = 3
# HiGHS meets a constraint only within about this.
SLACK = 1e-6


def write(folder: Path) -> None:
    from interpret.glassbox import ExplainableBoostingClassifier
    from sklearn.datasets import load_breast_cancer

    table, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    ebm = ExplainableBoostingClassifier(outer_bags=2, random_state=0).fit(table, labels)
    ebm.to_json(folder / "ebm.json")
    (folder / "ebm.pickle").write_bytes(pickle.dumps(ebm))
    table[::3].to_csv(folder / "cases.csv", index=False)
    table[::3][:SOLVED_ROWS].to_csv(folder / "few-cases.csv", index=False)


def read(model: str | Path, rows: str | Path) -> tuple[Any, Any]:
    return pickle.loads(Path(model).read_bytes()), pd.read_csv(rows)


@dataclass
class Moves:
    """What a row's lead over the other class loses, as features move. Each feature's first option is to stay."""

    lead: float
    alone: list[Floats]
    together: dict[tuple[int, int], Floats]


def moves_of(ebm: Any, row: Floats) -> Moves:
    """Keeps the best cell in each bin of the pairs, unless the best of all does as much wherever its partners go."""
    score = float(ebm.decision_function(row[None])[0])
    terms = {
        features: (-1 if score > 0 else 1) * scores
        for features, scores in zip(ebm.term_features_, ebm.term_scores_, strict=True)
    }
    own = [1 + np.searchsorted(levels[-1], value, "right") for levels, value in zip(ebm.bins_, row, strict=True)]
    alone: list[Floats] = []
    bins: list[Places] = []
    for feature, levels in enumerate(ebm.bins_):
        values = np.concatenate([[row[feature], -np.inf], *levels])
        main, paired = (1 + np.searchsorted(cuts, values, "right") for cuts in (levels[0], levels[-1]))
        tables = [
            (table if pair[0] == feature else table.T, own[sum(pair) - feature])
            for pair, table in terms.items()
            if len(pair) == 2 and feature in pair
        ]
        losses = terms[feature,][main] + sum(table[paired, other] for table, other in tables)
        order = np.argsort(-losses, kind="stable")
        kept = order[np.sort(np.unique(paired[order], return_index=True)[1])]
        at_best = losses[kept] - losses[kept[0]]
        for table, other in tables:
            gaps = table[paired[kept]] - table[paired[kept[0]]]
            at_best += gaps.max(1) - gaps[:, other]
        kept = np.concatenate([[0, kept[0]], kept[at_best > 0]])
        alone.append(losses[kept] - losses[0])
        bins.append(paired[kept])
    together = {}
    for pair, table in terms.items():
        if len(pair) == 2:
            both = table[np.ix_(bins[pair[0]], bins[pair[1]])]
            together[pair] = both - both[:1] - both[:, :1] + both[0, 0]
    return Moves(abs(score), alone, together)


def fewest_changes(moves: Moves, fixed: frozenset[int] = frozenset()) -> int | None:
    """There is a 0/1 variable for each option, and for each two options of a pair one that sums to those."""
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    sizes = [len(losses) for losses in moves.alone]
    blocks: list[list[Any]] = [[None] * (len(sizes) + len(moves.together)) for _ in range(len(sizes))]
    for feature, size in enumerate(sizes):
        blocks[feature][feature] = sparse.coo_array(np.ones((1, size)))
    for column, (first, second) in enumerate(moves.together, len(sizes)):
        margins = [
            sparse.kron(sparse.eye(sizes[first]), np.ones((1, sizes[second]))),
            sparse.kron(np.ones((1, sizes[first])), sparse.eye(sizes[second])),
        ]
        for feature, margin in zip((first, second), margins, strict=True):
            blocks.append([None] * len(blocks[0]))
            blocks[-1][feature], blocks[-1][column] = -sparse.eye(sizes[feature]), margin
    equalities = sparse.bmat(blocks, format="csr")
    wanted = np.arange(equalities.shape[0]) < len(sizes)
    losses = np.concatenate([*moves.alone, *(table.ravel() for table in moves.together.values())])
    stays = np.cumsum([0, *sizes[:-1]])
    is_option = np.arange(len(losses)) < sum(sizes)
    costs, lowest = is_option.astype(float), np.zeros(len(losses))
    costs[stays] = 0
    lowest[stays[list(fixed)]] = 1
    constraints = [LinearConstraint(equalities, wanted, wanted), LinearConstraint(losses, lb=moves.lead + SLACK)]
    found = milp(costs, constraints=constraints, integrality=is_option, bounds=Bounds(lowest, 1))
    return None if found.x is None else round(found.fun)


def main(verb: str, *paths: str) -> None:
    if verb == "write":
        return write(Path(paths[0]))
    ebm, rows = read(*paths)
    if verb == "shap":
        scores = ebm.eval_terms(rows).sum(1) + ebm.intercept_[0]
        return print(json.dumps({"rows": [{"score": score} for score in scores]}))
    import scipy.optimize  # noqa: F401 - so that the clock leaves it out

    started = time.perf_counter()
    sizes = [fewest_changes(moves_of(ebm, row)) for row in rows.to_numpy()]
    print(json.dumps({"result": sizes, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
