"""What the jobs that run on more than one host share."""

from __future__ import annotations

import argparse
import os
import re
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from shuffle_job import HERE, KEYS, MAPS, PATIENCE_SECONDS, QUICK_JVM, ROWS, check

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

# Fetches outlast a restart of a service. Tasks and stages still get one attempt.
PATIENT_FETCHES = {
    "spark.shuffle.io.maxRetries": str(PATIENCE_SECONDS),
    "spark.shuffle.io.retryWait": "1s",
    "spark.locality.wait": "0",
}


def arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--spark", choices=["4.3.0", "3.5.10"], default="4.3.0")
    built = HERE.parents[1] / "target/debug/flintwire"
    parser.add_argument("--flintwire", default=built, help="the program")
    args = parser.parse_args()
    if not os.access(args.flintwire, os.X_OK):
        parser.error(f"there is no program {args.flintwire}: run `cargo build`")
    args.flintwire = os.path.abspath(args.flintwire)
    return args


def name_hosts(work: Path, addresses: list[str]) -> None:
    """Makes every JVM start quickly, and resolve names from a file instead of asking DNS."""
    names = [f"127.0.0.1 localhost {socket.gethostname()}"]
    names += [f"{address} {address}" for address in addresses]
    (work / "hosts").write_text("\n".join(names) + "\n")
    os.environ["JAVA_TOOL_OPTIONS"] = f"{QUICK_JVM} -Djdk.net.hosts.file={work}/hosts"


def read_metrics(address: str) -> dict[str, float]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as page:
        samples = re.findall(
            r"(?m)^flintwire_shuffle_(\S+) (\S+)$", page.read().decode()
        )
    return {name: float(value) for name, value in samples}


def tcp_queues(which: str, prefix: list[str] | None = None) -> list[tuple[int, int]]:
    """The unread and the unacknowledged bytes of each connection that an `ss` filter matches."""
    command = [*(prefix or []), "ss", "--tcp", "--numeric", "--no-header", which]
    rows = map(str.split, subprocess.check_output(command, text=True).splitlines())
    return [(int(row[1]), int(row[2])) for row in rows]


def on_two_executors(rdd: RDD[int], marks: Path) -> RDD[int]:
    """The same rows. Each task leaves a file in `marks`, and the first waits for a second."""
    marks.mkdir()

    def meet(rows: Iterator[int]) -> Iterator[int]:
        (marks / os.urandom(8).hex()).touch()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(os.listdir(marks)) < 2:
            assert time.monotonic() < deadline, "no second executor came"
            time.sleep(0.1)
        return rows

    return rdd.mapPartitions(meet)


class Shuffle:
    """A groupBy whose maps run on two executors of one core, and whose output is read often."""

    def __init__(self, context: SparkContext, work: Path) -> None:
        self.map_runs = work / f"maps-of-{context.applicationId}"
        rows = on_two_executors(context.parallelize(range(ROWS), MAPS), self.map_runs)
        self.grouped = rows.keyBy(lambda row: row % KEYS).groupByKey(4)

    def read(self, when: str) -> None:
        groups = {key: list(range(key, ROWS, KEYS)) for key in range(KEYS)}
        is_right = self.grouped.mapValues(sorted).collectAsMap() == groups
        ran_once = len(os.listdir(self.map_runs)) == MAPS
        check(f"{when}, every group is right and no map reran", is_right and ran_once)
