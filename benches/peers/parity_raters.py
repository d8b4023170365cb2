"""Alpha against the `krippendorff` package, and the tests against NumPy, on a made-up table."""

from pathlib import Path
from typing import Any

import krippendorff
import numpy as np

import raters
from checks import check, trimtab


def check_all(folder: Path) -> None:
    raters.write(folder)
    ratings, profiles = raters.read(folder / "ratings-1.csv", folder / "profiles.csv")
    flags: list[str | Path] = ["--ratings", folder / "ratings-1.csv", "--profiles", folder / "profiles.csv"]
    flags += [f"--by={attribute}" for attribute in raters.GROUPS]
    wide = ratings.pivot(index="rater", columns="item", values="rating")

    def members(group: Any) -> Any:
        return wide[profiles[group["by"]] == group["name"]]

    print(f"raters on {len(ratings):,} ratings")
    for level in ("nominal", "ordinal", "interval"):
        report = trimtab("raters", "groups", *flags, "--level", level, "--permutations", "0")
        tables = [(report["alpha"], wide), *((group["alpha"], members(group)) for group in report["groups"])]
        gaps = [ours / krippendorff.alpha(table.to_numpy(), level_of_measurement=level) - 1 for ours, table in tables]
        check(f"{level}: largest gap of {len(gaps)} alphas to krippendorff's", np.abs(gaps).max(), 1e-10)
    for verb, key in [("groups", "gap"), ("severity", "higher")]:
        pairs = list(zip(trimtab("raters", verb, *flags)["groups"], raters.test(verb, ratings, profiles), strict=True))
        check(f"{verb}: largest gap to NumPy's figures", max(abs(a[key] / b[key] - 1) for a, b in pairs), 1e-9)
        # Each side has its own 999 deals. This is four standard deviations of the difference, at its widest.
        check(f"{verb}: largest gap in a p-value", max(abs(a["p_value"] - b["p_value"]) for a, b in pairs), 0.18)
