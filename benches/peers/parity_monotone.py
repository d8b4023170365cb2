"""`trimtab prograd edit --data` on scikit-learn's diabetes data, checked by PyTorch's autograd."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from torch import nn

import prograd_cases as cases
from checks import check, trimtab

RISING = ["bmi", "bp"]


def inputs(rows: pd.DataFrame) -> torch.Tensor:
    return torch.tensor(rows.drop(columns="target").to_numpy(), dtype=torch.float32)


@torch.enable_grad()
def train(rows: pd.DataFrame, epochs: int) -> Any:
    torch.manual_seed(0)
    net = cases.sequential([10, 32, 32, 1], nn.ReLU)
    optimizer = torch.optim.Adam(net.parameters(), 2e-3)
    x, y = inputs(rows), torch.tensor(rows["target"].to_numpy(), dtype=torch.float32)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(32):
            optimizer.zero_grad()
            (net(x[batch])[:, 0] - y[batch]).square().mean().backward()
            optimizer.step()
    return net


def judge(net: Any, rows: pd.DataFrame, step: float | None) -> tuple[int, float]:
    """The rows that break the order, and R²."""
    x, columns = inputs(rows), [list(rows.columns).index(name) for name in RISING]
    broken = (torch.func.vmap(torch.func.jacrev(net))(x)[:, 0, columns] < 0).any(1)
    for column in columns if step else []:
        broken |= (net(x + step * torch.eye(10)[column]) < net(x))[:, 0]
    return int(broken.sum()), float(r2_score(rows["target"], net(x)[:, 0]))


def check_all(folder: Path) -> None:
    frame = load_diabetes(as_frame=True).frame
    parts = train_test_split((frame - frame.mean()) / frame.std(), random_state=0)
    for name, rows in zip(("train", "test"), parts, strict=True):
        rows.to_csv(folder / f"{name}.csv", index=False)
    for epochs, step in [(60, None), (200, None), (60, 0.5), (200, 0.5)]:
        print(f"prograd edit --data on diabetes, after {epochs} epochs" + f", with --step {step}" * bool(step))
        net = train(parts[0], epochs)
        save_file(net.state_dict(), folder / "diabetes.safetensors")
        flags: list[str | Path] = ["--model", folder / "diabetes.safetensors", "--activation", "relu"]
        flags += ["--data", folder / "train.csv", "--test", folder / "test.csv", "--label-column", "target"]
        flags += ["--increasing", ",".join(RISING), *["--step", str(step)] * bool(step)]
        report = trimtab("prograd", "edit", *flags, "--out", folder / "monotone", "--force")
        before = [judge(net, rows, step) for rows in parts]
        net.load_state_dict(load_file(folder / "monotone/model.safetensors"))
        after = [judge(net, rows, step) for rows in parts]
        check(f"training rows that break the order, from {before[0][0]}", after[0][0] + (before[0][0] == 0), 0)
        check(f"fall in test R², from {before[1][1]:.3f} to {after[1][1]:.3f}", before[1][1] - after[1][1], 0.02)
        gaps = []
        for when, (training, test) in [("before", before), ("after", after)]:
            gaps += [report[f"r2_{when}"] - training[1], report["test"][f"r2_{when}"] - test[1]]
            gaps.append(report["test"][f"violations_{when}"]["count"] - test[0])
        check("largest gap to the report", max(map(abs, gaps)), 1e-5)
        print(f"       training R² {before[0][1]:.3f} -> {after[0][1]:.3f}; test rows {before[1][0]} -> {after[1][0]}")
