#!/usr/bin/env python3
"""Measures one Spark 4.3.0 job with many small blocks, on Spark's shuffle service and on flintwire.

The job runs on Hadoop's own YARN: two nodes, each with a one-core executor and a service in a
process of its own. Every run starts afresh, and warms up with a smaller job. After the job, the
shuffle files are dropped from the page cache and the reducers run again.

Without merging, every block goes through a service. With merging, Spark runs a reducer on the node
that merged its blocks, where it opens the file itself, so it hardly waits for fetches.

Needs the right to make network namespaces, and an otherwise idle machine. TMPDIR chooses the disk.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from shuffle_job import HERE, start_spark
from yarn_cluster import SHUFFLE_PORT, Cluster, NodeManager, empty_cluster, prepare

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

COLUMNS = 16
BYTES_PER_ROW = 8 * COLUMNS + 8

JOB = {
    "spark.authenticate": "false",
    "spark.executor.memory": "2g",
    "spark.executor.memoryOverhead": "5g",
    "spark.executor.extraJavaOptions": "",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    # It would join the reducers' small blocks into ranges.
    "spark.sql.adaptive.enabled": "false",
}
MERGING = {
    "spark.shuffle.push.enabled": "true",
    "spark.shuffle.push.mergersMinStaticThreshold": "1",
    "spark.shuffle.push.minShuffleSizeToWait": "0",
}


def start_service(cluster: Cluster, node: NodeManager, service: str) -> int:
    roots = [f"{node.dir}/disk1", f"{node.dir}/disk2"]
    if service == "Spark":
        jars, classes = f"{cluster.work}/home/jars/*", f"{cluster.work}/classes"
        source = f"{HERE}/java/NodeShuffleService.java"
        subprocess.check_call(
            ["javac", "-proc:none", "-cp", jars, "-d", classes, source]
        )
        command = ["java", f"@{HERE}/jvm.options", "-cp", f"{classes}:{jars}"]
        command.append(f"-Dlog4j2.configurationFile={HERE}/log4j2.properties")
        command += ["NodeShuffleService", node.host.name, str(SHUFFLE_PORT), *roots]
    else:
        command = [cluster.program, "shuffle-service"]
        command += [f"--listen={node.host.name}:{SHUFFLE_PORT}"]
        command += [f"--state-dir={node.dir}/state", *(f"--root={r}" for r in roots)]
    command = [*node.host.inside, *command]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    cluster.running.callback(child.wait)
    cluster.running.callback(child.kill)
    if not (child.stdout and child.stdout.readline()):
        sys.exit(f"FAILED: {service}'s service did not start")
    return child.pid


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def drop_from_page_cache(work: Path) -> None:
    for path in work.glob("node*/disk*/**/shuffle*"):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Job:
    """Repartitions rows of incompressible numbers, and counts them."""

    def __init__(
        self, spark: SparkSession, maps: int, reducers: int, block_size: int
    ) -> None:
        self.context = spark.sparkContext
        self.rows = maps * reducers * max(1, block_size // BYTES_PER_ROW)
        columns = [f"xxhash64(id, {n}) AS c{n}" for n in range(COLUMNS)]
        frame = spark.range(0, self.rows, 1, maps).selectExpr(*columns)
        # Counting the plan's own rows keeps every column, and a second count reuses the shuffle.
        self.rdd = frame.repartition(reducers, "c0")._jdf.queryExecution().toRdd()

    def run(self) -> tuple[float, Any]:
        """Gives the seconds that it took, and the reading stage's metrics."""
        started = time.monotonic()
        rows = self.rdd.count()
        seconds = time.monotonic() - started
        scheduler, tracker = self.context._jsc.sc(), self.context.statusTracker()
        scheduler.listenerBus().waitUntilEmpty()
        stages = tracker.getJobInfo(max(tracker.getJobIdsForGroup())).stageIds
        stage = scheduler.statusStore().lastStageAttempt(max(stages))
        if rows != self.rows or stage.shuffleMergedFetchFallbackCount():
            sys.exit("FAILED: rows are missing, or a merged block could not be read")
        return seconds, stage


def measure(args: argparse.Namespace, service: str, merges: bool) -> dict[str, float]:
    with empty_cluster(args.flintwire, "4.3.0") as cluster:
        # Spark's containers name a shuffle service, so the plug-in runs too, where nobody reaches it.
        idle = {"spark.flintwire.yarn.bindHost": "127.0.0.1"}
        for host in cluster.hosts:
            cluster.add_node(host, idle)
        cluster.start_nodes()
        # The JVMs that are measured get their usual compilers and collector.
        del os.environ["JAVA_TOOL_OPTIONS"]
        pids = [start_service(cluster, node, service) for node in cluster.nodes]
        settings = cluster.settings | JOB | (MERGING if merges else {})
        settings["spark.executorEnv.JAVA_TOOL_OPTIONS"] = "-XX:+TieredCompilation"
        with start_spark(settings) as spark:
            warm_up = Job(spark, max(2, args.maps // 4), args.reducers, args.block_size)
            warm_up.run()
            job = Job(spark, args.maps, args.reducers, args.block_size)
            cpu_before = sum(map(cpu_seconds, pids))
            seconds, stage = job.run()
            merged = stage.shuffleMergedRemoteBytesRead()
            merged += stage.shuffleMergedLocalBytesRead()
            figures = {
                "Job, s": seconds,
                "Fetch wait, s": stage.shuffleFetchWaitTime() / 1000,
                "Services' CPU, s": sum(map(cpu_seconds, pids)) - cpu_before,
                "Peak memory of one, MiB": max(map(peak_mebibytes, pids)),
                "Read merged, %": 100 * merged / stage.shuffleReadBytes(),
            }
            drop_from_page_cache(cluster.work)
            figures["Cold reducers, s"], stage = job.run()
            figures["Cold fetch wait, s"] = stage.shuffleFetchWaitTime() / 1000
            return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = HERE.parents[1] / "target/release/flintwire"
    parser.add_argument("--flintwire", default=built, type=os.path.abspath)
    parser.add_argument("--maps", type=int, default=400)
    parser.add_argument("--reducers", type=int, default=400)
    parser.add_argument(
        "--block-size", type=int, default=4096, help="roughly, in bytes"
    )
    parser.add_argument("--rounds", type=int, default=3, help="the median is printed")
    args = parser.parse_args()
    if not os.access(args.flintwire, os.X_OK):
        parser.error(f"there is no {args.flintwire}: run `cargo build --release`")
    if min(args.maps, args.reducers, args.block_size, args.rounds) < 1:
        parser.error("the numbers must be positive")
    args.flintwire = str(args.flintwire)
    prepare(args.flintwire, "4.3.0")

    runs: dict[str, list[dict[str, float]]] = {}
    spawn = multiprocessing.get_context("spawn")
    for _, merges, service in product(
        range(args.rounds), [False, True], ["Spark", "flintwire"]
    ):
        name = f"{service}, merging" if merges else service
        with ProcessPoolExecutor(1, spawn) as fresh:
            figures = fresh.submit(measure, args, service, merges).result()
        print(name, figures, file=sys.stderr)
        runs.setdefault(name, []).append(figures)

    print(f"| Service | {' | '.join(figures)} |\n|{'---|' * (len(figures) + 1)}")
    for name, rounds in runs.items():
        cells = [f"{median(each[key] for each in rounds):.2f}" for key in figures]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
