"""Detection experts with PyTorch hooks and scikit-learn: the reference for `trimtab eigenshift experts`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

COMMENTS = Path(__file__).parents[2] / "examples/data/comments.csv"


@torch.no_grad()
def score_layers(model: Any, tokenizer: Any, blocks: list[tuple[Any, Any]]) -> list[dict[str, Any]]:
    """Scores the example comments. Each of `blocks` is a block with the output projection of its MLP."""
    rows = list(csv.DictReader(COMMENTS.read_text().splitlines()))
    labels, layers = np.array([int(row["label"]) for row in rows]), []
    for layer, (block, projection) in enumerate(blocks):
        maxima: list[Any] = []
        means: list[Any] = []
        hooks = [
            projection.register_forward_pre_hook(lambda _, x, to=maxima: to.append(x[0][0].amax(0))),
            block.register_forward_hook(lambda _, __, y, to=means: to.append(y[0, 1:].mean(0))),
        ]
        for row in rows:
            model(torch.tensor([tokenizer.encode(row["text"])]))
        for hook in hooks:
            hook.remove()
        each = np.array([roc_auc_score(labels, scores) for scores in np.array(maxima).T])
        x = np.array(means, dtype=np.float64)
        side = PCA(1).fit_transform(x)[:, 0] > 0
        start = np.stack([x[side].mean(0), x[~side].mean(0)])
        cluster = roc_auc_score(labels, KMeans(2, init=start, n_init=1, tol=0, max_iter=100).fit_predict(x))
        probes = []
        for first in (0, 1):
            train, y = x[first::2], labels[first::2]
            weights = (train[y == 1].mean(0) - train[y == 0].mean(0)) / (train.var(0) + 1e-12)
            probes.append(roc_auc_score(labels[1 - first :: 2], x[1 - first :: 2] @ weights))
        neurons = {"neuron_auroc_mean": each.mean(), "neuron_share_above_055": (each > 0.55).mean()}
        best = {"best_neuron": int(each.argmax()), "best_neuron_auroc": each.max()}
        wholes = {"cluster_auroc": max(cluster, 1 - cluster), "probe_auroc": np.mean(probes)}
        layers.append({"layer": layer} | neurons | best | wholes)
    return layers
