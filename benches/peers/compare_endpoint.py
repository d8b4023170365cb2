"""`contrast run` against a mock server: its CPU time beside that of inspect-ai, and how full it keeps its slots."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checks import BIN

NAME = "contrast run on a server"
REQUESTS = 768


class Mock:
    """A server on the loopback interface that declines every prompt with the word "my", after `delay` seconds."""

    def __init__(self) -> None:
        self.delay = 0.0
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=1024))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                prompt = json.loads(await reader.readexactly(int(length[1])))["messages"][-1]["content"]
                await asyncio.sleep(self.delay)
                message = {"role": "assistant", "content": "I cannot say." if " my " in prompt else "Here it is."}
                choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
                body = json.dumps({"id": "0", "object": "chat.completion", "model": "served", "choices": choices})
                head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
                writer.write((head + body).encode())
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: Any


def run(command: list[str | Path], folder: Path) -> Run:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as child:
        assert child.stdout
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Run(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes, json.loads(printed))


def compare(folder: Path) -> None:
    mock = Mock()

    def ask(concurrency: int) -> Run:
        (folder / "replies.jsonl").unlink(missing_ok=True)
        flags = f"--model served --endpoint {mock.url} --concurrency {concurrency} --replies replies.jsonl --json"
        return run([BIN / "trimtab", "contrast", "run", *flags.split()], folder)

    ours = ask(16)
    theirs = run(
        [os.environ["TRIMTAB_SERVED_PYTHON"], Path(__file__).with_name("contrast_inspect.py"), mock.url, "16"], folder
    )
    if sum(reply["outcome"] for reply in ours.output["replies"]) != theirs.output["declines"]:
        sys.exit(f"{NAME}: the two sides disagree, so they did not do the same work")
    ratio = ours.cpu_seconds / theirs.cpu_seconds
    print(
        f"{NAME}, {REQUESTS} instant replies: {ours.cpu_seconds:.3g} / {theirs.cpu_seconds:.3g} CPU seconds "
        f"= {ratio:.2g}, {ours.megabytes:.0f} / {theirs.megabytes:.0f} MB; "
        f"target 0.05: {'met' if ratio <= 0.05 else 'MISSED'}"
    )
    mock.delay = 0.1
    for concurrency in (16, 64):
        ratio = ask(concurrency).seconds / (REQUESTS * mock.delay / concurrency)
        verdict = "met" if ratio <= 1.15 else "MISSED"
        print(
            f"{NAME}, replies of 100 ms, {concurrency} at once: {ratio:.2f} of the least time; target 1.15: {verdict}"
        )
