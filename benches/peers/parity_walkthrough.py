"""Runs the commands of docs/walkthrough.md as they are written, but for the port.

Those that serve need `llama-server` on the PATH, and LLAMA_CPP_SOURCE to name a copy of llama.cpp's source.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from checks import BIN, check
from parity_contrast import free_port, wait_for_port

ROOT = Path(__file__).parents[2]
PORT = "8080"


def commands_of(text: str) -> list[str]:
    return re.findall(r"^\$ (.*)", text.replace("\\\n", ""), re.MULTILINE)


def declines(report: Path, condition: str) -> Any:
    group = json.loads(report.read_text())["groups"][0]
    return next(own["mean"] for own in group["conditions"] if own["name"] == condition)


def check_all(scratch: Path) -> None:
    print("the walk-through")
    folder, port = scratch / "walkthrough", free_port()
    shutil.copytree(ROOT / "examples/data", folder / "examples/data")
    path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
    options: dict[str, Any] = {"shell": True, "cwd": folder, "env": os.environ | {"PATH": path}}
    local, serving = (ROOT / "docs/walkthrough.md").read_text().split("## 5. Serve")
    can_serve = bool(os.environ.get("LLAMA_CPP_SOURCE") and shutil.which("llama-server"))
    with contextlib.ExitStack() as stack:
        for command in commands_of(local + serving.replace(PORT, str(port)) if can_serve else local):
            if command.startswith("llama-server"):
                server = stack.enter_context(subprocess.Popen(f"exec {command}", stderr=subprocess.DEVNULL, **options))
                stack.callback(server.kill)
                wait_for_port(port, server)
                continue
            ended = subprocess.run(command, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
            if ended.returncode or command.startswith("trimtab"):
                print("\n".join(f"       {line}" for line in ended.stdout.decode().splitlines()[-30:]))
            check(f"exit status of `{' '.join(command.split()[:3])}`", abs(ended.returncode), 0)
    if not can_serve:
        print("  skip llama-server: it needs LLAMA_CPP_SOURCE, and llama-server on the PATH")
        return
    gap = declines(folder / "served.json", "untrained") - declines(folder / "before.json", "untrained")
    check("gap in the share of declines, from the source to the served edit", abs(gap), 0.1)
