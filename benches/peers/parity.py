"""Runs real checkpoints through each command, and checks the results and the written folders in transformers."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import parity_classifiers
import parity_contrast
import parity_eigenshift
import parity_explain
import parity_export
import parity_facts
import parity_families
import parity_hedge
import parity_hub
import parity_models
import parity_monotone
import parity_pricing
import parity_prograd
import parity_raters
import parity_refusal
import parity_runtime
import parity_unlearn
import parity_walkthrough
from checks import check, failures


def check_features(_: Path) -> None:
    program: list[str | Path] = [os.environ["TRIMTAB_FEATURES_PYTHON"], Path(__file__).with_name("parity_features.py")]
    check("exit status of the checks of features", abs(subprocess.call(program)), 0)


if __name__ == "__main__":
    parts = {
        "models": parity_models.check_models,
        "families": parity_families.check_all_tiny,
        "real-families": parity_families.check_real,
        "export": parity_export.check_all,
        "runtime": parity_runtime.check_all,
        "hub": parity_hub.check_all,
        "eval": parity_models.check_tasks,
        "contrast": parity_contrast.check_all,
        "eigenshift": parity_eigenshift.check_all,
        "features": check_features,
        "pricing": parity_pricing.check_all,
        "hedge": parity_hedge.check_all,
        "prograd": parity_prograd.check_all,
        "monotone": parity_monotone.check_all,
        "refusal": parity_refusal.check_all,
        "unlearn": parity_unlearn.check_all,
        "facts": parity_facts.check_all,
        "classifiers": parity_classifiers.check_all,
        "explain": parity_explain.check_all,
        "raters": parity_raters.check_all,
        "walkthrough": parity_walkthrough.check_all,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        for name in only:
            parts[name](Path(scratch))
    print(f"{len(failures)} checks failed" if failures else "Every check passed")
    sys.exit(bool(failures))
