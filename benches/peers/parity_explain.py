"""`explain` on real Explainable Boosting Machines, against InterpretML's own predictions and an integer program."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from sklearn.datasets import load_diabetes, load_wine

import explain
from checks import check, trimtab

DRAWS = 200


def decisions(ebm: Any, table: Any, threshold: float | None) -> Any:
    predicted = ebm.predict(table)
    return predicted.astype(str) if threshold is None else np.where(predicted > threshold, "above", "below")


def check_model(folder: Path, ebm: Any, rows: Any, threshold: float | None = None) -> tuple[Any, Any]:
    """The model and its rows are saved in `folder`. The results are the rows' reasons and their changes."""
    flags: list[str | Path] = ["--gam", folder / "ebm.json", "--rows", folder / "cases.csv"]
    flags += [] if threshold is None else ["--threshold", str(threshold)]
    reasons, changes, shares = (trimtab("explain", verb, *flags)["rows"] for verb in ("reasons", "change", "shap"))
    scores = (ebm.predict if threshold else ebm.decision_function)(rows).reshape(len(rows), -1).max(1)
    for name, ours in [
        ("a score", [row["score"] for row in reasons]),
        ("a sum of Shapley values", [row["base"] + sum(row["values"]) for row in shares]),
    ]:
        check(
            f"largest gap in {name}, over the largest score", np.abs(ours - scores).max() / np.abs(scores).max(), 1e-12
        )
    decided = decisions(ebm, rows, threshold)
    check("decisions that are not InterpretML's", (decided != [row["decision"] for row in reasons]).sum(), 0)

    moved = [
        own | {move["feature"]: move["to"] for move in row["changes"]}
        for own, row in zip(rows.to_dict("records"), changes, strict=True)
    ]
    after = decisions(ebm, pd.DataFrame(moved), threshold)
    is_wrong = (after == decided) | (after != [row["new_decision"] for row in changes])
    check(f"changes that InterpretML does not confirm, of {len(rows)}", is_wrong.sum(), 0)

    rng, overturned = np.random.default_rng(0), 0
    for row, decision in zip(reasons, decided, strict=True):
        drawn = pd.DataFrame({name: rng.choice(rows[name].to_numpy(), DRAWS) for name in rows})
        drawn = drawn.assign(**{fact["feature"]: fact["value"] for fact in row["reason"]})
        overturned += (decisions(ebm, drawn, threshold) != decision).any()
    check(f"reasons that one of {DRAWS} draws of the other features overturns", overturned, 0)
    return reasons, changes


def check_breast_cancer(folder: Path) -> None:
    print("explain on a default EBM of the breast-cancer data")
    explain.write(folder)
    ebm, rows = explain.read(folder / "ebm.pickle", folder / "cases.csv")
    reasons, changes = check_model(folder, ebm, rows)
    # From a prototype in NumPy.
    for name, found, expected in [("reasons", reasons, [9, 12, 29]), ("changes", changes, [1, 3, 5])]:
        sizes = [summary(row["size"] for row in found) for summary in (min, statistics.median, max)]
        check(
            f"{name}: distance of the least, median and most, {sizes}, from {expected}",
            np.abs(np.subtract(sizes, expected)).max(),
            1,
        )
    wrong = 0
    for row, reason, change in zip(rows[: explain.SOLVED_ROWS].to_numpy(), reasons, changes, strict=False):
        moves = explain.moves_of(ebm, row)
        fixed = frozenset(rows.columns.get_loc(fact["feature"]) for fact in reason["reason"])
        wrong += explain.fewest_changes(moves) != change["size"]
        wrong += explain.fewest_changes(moves, fixed) is not None
    check("changes of another size than an integer program's, and reasons that it overturns", wrong, 0)
    results = trimtab("explain", "redundant", "--gam", folder / "ebm.json")["results"]
    witnesses = ebm.predict(pd.DataFrame([row for result in results for row in result["witness"]])[rows.columns])
    check("witnesses of `redundant` that InterpretML does not confirm", (witnesses[::2] == witnesses[1::2]).sum(), 0)


def check_with_gaps(folder: Path, ebm: Any, table: Any, labels: Any, threshold: float | None = None) -> None:
    """The first column becomes categories, and the second loses a tenth of its values."""
    first, second = table.columns[:2]
    table[first] = pd.qcut(table[first], 4, labels=["low", "NA", "high", "très haut"]).astype(object)
    table.loc[::10, second] = np.nan
    ebm.fit(table, labels).to_json(folder / "ebm.json")
    table[::3].to_csv(folder / "cases.csv", index=False)
    check_model(folder, ebm, table[::3], threshold)


def check_all(folder: Path) -> None:
    check_breast_cancer(folder)
    print("explain on three classes of wine, with categories and missing values")
    ebm = ExplainableBoostingClassifier(outer_bags=2, interactions=0, max_rounds=500, random_state=0)
    check_with_gaps(folder, ebm, *load_wine(return_X_y=True, as_frame=True))
    print("explain on a regression of the diabetes data, likewise")
    ebm = ExplainableBoostingRegressor(outer_bags=2, random_state=0)
    table, labels = load_diabetes(return_X_y=True, as_frame=True)
    check_with_gaps(folder, ebm, table, labels, threshold=150)
