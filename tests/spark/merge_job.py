#!/usr/bin/env python3
"""Runs a stock PySpark application with push-based shuffle on Hadoop's own YARN.

The services run as another user than the executors, in their group, as on a secure cluster. So
this needs root.

A right result proves little, since readers fall back to the original blocks in silence. So each
read is also checked against Spark's own task metrics. Tasks and stages get one attempt.
"""

from __future__ import annotations

import os
import shutil
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shuffle_job import PATIENCE_SECONDS, check, start_spark, wait_until
from support import PATIENT_FETCHES, arguments, tcp_queues
from yarn_cluster import SHUFFLE_PORT, Cluster, NodeManager, empty_cluster, prepare

if TYPE_CHECKING:
    from pyspark import SparkContext

ROWS, KEYS, MAPS, PARTITIONS = 120_000, 1_000, 9, 16
SERVER = "spark.shuffle.push.server"
SITE = {
    f"{SERVER}.mergedShuffleFileManagerImpl": "org.apache.spark.network.shuffle.RemoteBlockPushResolver",
    # Several chunks to a partition.
    f"{SERVER}.minChunkSizeInMergedShuffleFile": "8k",
}
PUSHING = {
    "spark.shuffle.push.enabled": "true",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.shuffle.push.mergersMinStaticThreshold": "1",
    # Spark does not wait for a small shuffle to be merged.
    "spark.shuffle.push.minShuffleSizeToWait": "0",
    "spark.shuffle.push.finalize.timeout": "60s",
    "spark.shuffle.push.results.timeout": "60s",
}
SERVICE_USER, YARN_GROUP = 4242, 4243
# Stands between the plug-in and the program. A state directory is the service's alone.
AS_SERVICE_USER = f"""#!/bin/sh
chmod g+x {{stores}} {{stores}}/.. {{stores}}/../..
mkdir -p {{stores}}/flintwire && chown {SERVICE_USER} {{stores}}/flintwire
exec setpriv --reuid={SERVICE_USER} {{program}} "$@"
"""


class GatedShuffle:
    """A groupBy whose maps run in three waves, each when it is let in."""

    def __init__(self, context: SparkContext, work: Path, name: str) -> None:
        self.context, self.marks = context, work / name
        self.marks.mkdir()
        marks = self.marks

        def keyed(index: int, rows: Iterator[int]) -> Iterator[tuple[int, int]]:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not (marks / f"wave-{index * 3 // MAPS}").exists():
                assert time.monotonic() < deadline, "the wave was never let in"
                time.sleep(0.05)
            (marks / f"map-{os.urandom(8).hex()}").touch()
            return ((row % KEYS, row) for row in rows)

        rows = context.parallelize(range(ROWS), MAPS).mapPartitionsWithIndex(keyed)
        # Spark runs a reducer beside its merger. One task for all of them must read remotely too.
        self.grouped = rows.groupByKey(PARTITIONS).mapValues(sorted).coalesce(1)

    def let_in(self, *waves: int) -> None:
        for wave in waves:
            (self.marks / f"wave-{wave}").touch()

    def read(self, when: str) -> int:
        """Checks the result and how it was read, and gives the bytes that were not merged."""
        groups = {key: list(range(key, ROWS, KEYS)) for key in range(KEYS)}
        check(f"{when}, every group is right", self.grouped.collectAsMap() == groups)
        check("no map ran twice", len(list(self.marks.glob("map-*"))) == MAPS)

        tracker, driver = self.context.statusTracker(), self.context._jsc.sc()
        driver.listenerBus().waitUntilEmpty(PATIENCE_SECONDS * 1000)
        stages = tracker.getJobInfo(max(tracker.getJobIdsForGroup())).stageIds
        stage = driver.statusStore().lastStageAttempt(max(stages))
        remote = stage.shuffleMergedRemoteBytesRead()
        local = stage.shuffleMergedLocalBytesRead()
        check(f"{remote} merged bytes were read remotely", remote > 0)
        check(f"{local} merged bytes were read locally", local > 0)
        chunks = stage.shuffleMergedRemoteChunksFetched()
        chunks += stage.shuffleMergedLocalChunksFetched()
        check(f"they came in {chunks} chunks", chunks > PARTITIONS)
        check("no fetch fell back", stage.shuffleMergedFetchFallbackCount() == 0)
        check("no chunk was corrupt", stage.shuffleCorruptMergedBlockChunks() == 0)
        return int(stage.shuffleReadBytes() - remote - local)


def is_serving(node: NodeManager) -> bool:
    with suppress(OSError):
        return bool(node.metrics())
    return False


def run(context: SparkContext, cluster: Cluster) -> None:
    node = cluster.nodes[0]
    first = GatedShuffle(context, cluster.work, "first")
    first.let_in(0, 1, 2)
    check("every block was merged", first.read("at first") == 0)

    data = [
        next(node.dir.glob(f"disk*/**/{name}*.data"))
        for name in ["shuffle_", "shuffleM"]
    ]
    owners = [file.stat().st_uid for file in data]
    check("the executors and the service are two users", owners == [0, SERVICE_USER])
    check(
        "only their group can reach map output", data[0].parent.stat().st_mode & 7 == 0
    )

    second = GatedShuffle(context, cluster.work, "second")
    with ThreadPoolExecutor() as background:
        reading = background.submit(second.read, "after a kill while maps pushed")
        written = node.metrics()["merge_written_bytes_total"]
        second.let_in(0)
        wait_until(
            "a service has merged the first blocks of another shuffle",
            lambda: node.metrics()["merge_written_bytes_total"] > written,
        )
        child = node.service_pid()
        assert child
        os.kill(child, signal.SIGSTOP)
        second.let_in(1)
        port = f"sport {SHUFFLE_PORT}"
        wait_until(
            "it is frozen, and more pushes have reached it",
            lambda: any(unread for unread, _ in tcp_queues(port, node.host.inside)),
        )
        os.kill(child, signal.SIGKILL)
        wait_until("it is killed and started again", lambda: is_serving(node))
        second.let_in(2)
        check("the blocks that it lost were fetched as usual", reading.result() > 0)
    check("it merged again", node.metrics()["merge_written_bytes_total"] > 0)
    check("the first shuffle is still all merged", first.read("after the kill") == 0)

    def files() -> int:
        return len(list(cluster.work.glob("*/disk*/**/shuffleMerged_*")))

    check("each partition has three files", files() == 2 * PARTITIONS * 3)
    for shuffle in [first, second]:
        shuffle.grouped.cleanShuffleDependencies(blocking=True)
    wait_until("the driver's clean-up deletes them", lambda: files() == 0)
    for metrics in (each.metrics() for each in cluster.nodes):
        failures = metrics["failures_total"] + metrics["merge_io_errors_total"]
        check("a service failed no request and no write", failures == 0)


def main() -> None:
    args = arguments(__doc__)
    prepare(args.flintwire, args.spark)
    with empty_cluster(args.flintwire, args.spark) as cluster:
        program = shutil.copy(args.flintwire, cluster.work)
        for host in cluster.hosts:
            script = cluster.work / f"program-of-{host.name}"
            site = SITE | {"spark.flintwire.yarn.program": str(script)}
            node = cluster.add_node(host, site)
            node.prefix = ["setpriv", f"--regid={YARN_GROUP}", "--clear-groups"]
            script.write_text(
                AS_SERVICE_USER.format(stores=node.stores, program=program)
            )
            script.chmod(0o755)
        cluster.start_nodes()
        with start_spark(cluster.settings | PATIENT_FETCHES | PUSHING) as spark:
            run(spark.sparkContext, cluster)
    print(f"PASSED on Spark {args.spark}")


if __name__ == "__main__":
    main()
