"""What the tests of the packages and of the image share."""

from __future__ import annotations

import struct
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

DEPLOY = Path(__file__).resolve().parent.parent


def run(*words: str | Path, stdin: str = "") -> str:
    """Gives a command's output, or fails with its errors."""
    done = subprocess.run(
        words, input=stdin, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise Failed(f"{' '.join(map(str, words))}: {done.stdout}{done.stderr}")
    return done.stdout.strip()


def succeeds(*words: str | Path) -> bool:
    return subprocess.run(words, capture_output=True, check=False).returncode == 0


def check(claim: str, holds: object) -> None:
    if not holds:
        raise Failed(f"not true: {claim}")
    print(f"ok: {claim}", flush=True)


def wait_until(claim: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not (has_held := holds()) and time.monotonic() < deadline:
        time.sleep(0.1)
    check(claim, has_held)


def registration(app_id: str, local_dir: str) -> bytes:
    """The frame with which executor 1 registers a directory that has one folder."""

    def string(text: str) -> bytes:
        return struct.pack(">i", len(text.encode())) + text.encode()

    one = struct.pack(">i", 1)
    body = (
        b"\x02"
        + string(app_id)
        + string("1")
        + one
        + string(local_dir)
        + one
        + string("sort")
    )
    return struct.pack(">qBqi", 21 + len(body), 3, 1, len(body)) + body


def is_success(response: bytes) -> bool:
    """Whether a frame is an RpcResponse."""
    return response[8:9] == b"\x04"


def write_block(local_dir: Path) -> Path:
    """Writes shuffle_0_0_0 as user 185, and gives its data file."""
    data = local_dir / "00/shuffle_0_0_0.data"
    data.parent.mkdir(parents=True)
    data.write_text("block")
    data.with_suffix(".index").write_bytes(struct.pack(">qq", 0, 5))
    run("chown", "-R", "185:185", local_dir)
    return data


class Failed(Exception):
    pass
