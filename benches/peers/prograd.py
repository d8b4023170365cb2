"""ProGrad in NumPy and SciPy's HiGHS, with lazy rows, and PyTorch for the models. It does not verify its edit.

It takes the flags of `trimtab prograd`, and prints the objective. MLPs are ReLU or tanh, with biases.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from prograd_solver import solve

MARGIN = 1e-5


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=["edit", "gradcam", "ig"])
    for flag, kind in [("model", str), ("activation", str), ("layer", int), ("steps", int)]:
        parser.add_argument(f"--{flag}", type=kind)
    for flag in ("constraints", "data", "out"):
        parser.add_argument(f"--{flag}", type=Path)
    parser.add_argument("--objective", choices=["l1", "l2"], default="l1")
    parser.add_argument("--free-predictions", action="store_true", help="always so here")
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
