"""ProGrad in NumPy and SciPy's HiGHS, with lazy rows, and PyTorch for the models. It does not verify its edit.

It takes the flags of `trimtab prograd`, and prints the objective. MLPs are ReLU or tanh, with biases.
"""

import argparse
import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import optimize, sparse

Array: TypeAlias = NDArray[np.float64]
MARGIN = 1e-5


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


def edit(args: argparse.Namespace) -> float:
    tensors = load_file(args.model)
    numbers = sorted({int(name.split(".")[0]) for name in tensors})
    first = numbers[-1] if args.layer is None else args.layer
    groups = json.loads(args.constraints.read_text())["groups"]
    h = np.array([point for group in groups for point in group["points"]], np.float32).astype(np.float64)
    points, jacobian = len(h), np.broadcast_to(np.eye(h.shape[1]), (*h.shape, h.shape[1]))
    rows, bounds = [], []
    for number in numbers:
        weight, bias = (tensors[f"{number}.{part}"].astype(np.float64) for part in ("weight", "bias"))
        if number == first:
            # How the unknowns enter each unit, [points, units, unknowns], and how layer `first` reaches the units.
            inner, reach = jacobian, np.broadcast_to(np.eye(len(bias)), (points, len(bias), len(bias)))
            enters = np.concatenate([(reach[..., None] * h[:, None, None]).reshape(points, len(bias), -1), reach], 2)
        elif number > first:
            own = np.broadcast_to(np.eye(len(bias)), (points, len(bias), len(bias)))
            enters, reach = np.concatenate([weight @ enters, own], 2), weight @ reach
        h, jacobian = h @ weight.T + bias, weight @ jacobian
        if number == numbers[-1]:
            break
        slope = (h > 0) * 1.0 if args.activation == "relu" else 1 - np.tanh(h) ** 2
        if number >= first:
            rows.append((enters * (2 * slope - 1)[..., None]).reshape(h.size, -1))
            bounds.extend(MARGIN - abs(h).ravel())
            enters, reach = enters * slope[..., None], reach * slope[..., None]
        h, jacobian = h * slope if args.activation == "relu" else np.tanh(h), jacobian * slope[..., None]

    n = enters.shape[2]
    rows, soft = [np.pad(part, ((0, 0), (0, n - part.shape[1]))) for part in rows], []
    for p, group in enumerate(each for each in groups for _ in each["points"]):
        for rule in group["constraints"]:
            row, value = np.zeros(n), 0.0
            for o, i, factor in rule.get("grad", []):
                part = np.outer(reach[p, o], inner[p, :, i]).ravel()
                row[: len(part)] += factor * part
                value += factor * jacobian[p, o, i]
            for o, factor in rule.get("out", []):
                row, value = row + factor * enters[p, o], value + factor * h[p, o]
            if "target" in rule:
                soft.append((row, rule["target"] - value, rule.get("weight", 1)))
            margin = min(MARGIN, (rule.get("max", np.inf) - rule.get("min", -np.inf)) / 4)
            for key, sign in (("min", 1), ("max", -1)):
                if key in rule:
                    rows.append(sign * row)
                    bounds.append(sign * (rule[key] - value) + margin)
    targets: Any = tuple(map(np.array, zip(*soft, strict=True)))
    change, objective = solve(np.vstack(rows), np.array(bounds), args.objective, soft=targets)
    for name in [f"{first}.weight", *(f"{number}.bias" for number in numbers if number >= first)]:
        step, change = change[: tensors[name].size], change[tensors[name].size :]
        tensors[name] = (tensors[name] + step.reshape(tensors[name].shape)).astype(np.float32)
    save_file(tensors, args.out / "model.safetensors")
    return objective


def unit(values: Array) -> Array:
    return (values - values.min()) / (values.max() - values.min())


def map_rows(features: Array, weights: Array, target: Array, epsilon: float) -> tuple[Array, Array]:
    """Rows and bounds on the change of `weights` that bring `features @ weights` within epsilon of the target."""
    wanted, scale = unit(target)[:, None], np.ptp(features @ weights)
    above = (features - features[wanted.argmin()]) / scale
    span, aim = above[wanted.argmax()], 0.99 * epsilon
    rows = np.vstack([above - np.maximum(0, wanted - aim) * span, np.minimum(1, wanted + aim) * span - above, span])
    return rows, np.eye(len(rows))[-1] / 2 - rows @ weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=["edit", "gradcam", "ig"])
    for flag, kind in [("model", str), ("activation", str), ("layer", int)]:
        parser.add_argument(f"--{flag}", type=kind)
    for flag in ("constraints", "data", "out"):
        parser.add_argument(f"--{flag}", type=Path)
    parser.add_argument("--objective", choices=["l1", "l2"], default="l1")
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    if args.verb == "edit":
        objective = edit(args)
    else:
        # An MLP needs no PyTorch, and is not charged for importing it.
        import prograd_maps

        objective = getattr(prograd_maps, args.verb)(args)
    print(json.dumps({"objective": objective}))


if __name__ == "__main__":
    main()
