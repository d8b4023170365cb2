"""Runs a peer, and adds to its JSON the seconds that it took without its imports.

timed.py f32|bf16|autocast SCRIPT ARGUMENT...

With `bf16` the model is loaded in that type. With `autocast` only its products are, as training needs.
"""

import builtins
import contextlib
import importlib
import io
import json
import os
import runpy
import sys
import time
from collections.abc import Callable
from typing import Any


class ImportClock:
    """Sums the time of the outermost imports, including those that libraries put off until first use."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.is_importing = False

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **keywords: Any) -> Any:
            if self.is_importing:
                return function(*args, **keywords)
            self.is_importing, started = True, time.perf_counter()
            try:
                return function(*args, **keywords)
            finally:
                self.is_importing = False
                self.seconds += time.perf_counter() - started

        return timed


def main(precision: str, script: str, *arguments: str) -> None:
    sys.argv = [script, *arguments]
    os.environ["PEER_DTYPE"] = "bfloat16" if precision == "bf16" else "float32"
    clock, printed = ImportClock(), io.StringIO()
    builtins.__import__ = clock.wrap(builtins.__import__)
    importlib.import_module = clock.wrap(importlib.import_module)
    started = time.perf_counter()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(printed))
        if precision != "f32":
            import torch

            device = torch.device(os.environ.get("PEER_DEVICE", "cpu"))
            stack.enter_context(torch.autocast(device.type, torch.bfloat16))
            if device.type != "cpu":
                stack.enter_context(device)
        runpy.run_path(script, run_name="__main__")
    seconds = time.perf_counter() - started - clock.seconds
    print(json.dumps(json.loads(printed.getvalue()) | {"seconds_without_imports": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
