#!/usr/bin/env python3
"""Runs a two-executor PySpark job whose shuffle is served by `flintwire shuffle-service`.

The job groups, sorts and joins, checks every result, loses an executor, and reads the first
shuffle again. Spark's retries are off, so that recomputing cannot hide a faulty service.
"""

from __future__ import annotations

import argparse
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

HERE = Path(__file__).resolve().parent
CERTIFICATES = HERE.parents[1] / "protocol/tests/certificates"
ROWS, KEYS, MAPS = 40_000, 1_000, 4
PATIENCE_SECONDS = 240
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

SETTINGS = {
    "spark.master": "local-cluster[2,1,1024]",
    "spark.executor.memory": "512m",
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.shuffle.service.enabled": "true",
    # Executors on one host would otherwise read each other's files themselves.
    "spark.shuffle.readHostLocalDisk": "false",
    # Both executors write.
    "spark.scheduler.minRegisteredResourcesRatio": "1.0",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": f"{PATIENCE_SECONDS}s",
    "spark.task.maxFailures": "1",
    "spark.stage.maxConsecutiveAttempts": "1",
    "spark.shuffle.io.maxRetries": "0",
    # Joins shuffle, and fetch in batches.
    "spark.sql.shuffle.partitions": "8",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "-1",
}

# For each variant: its settings, and the kinds of request that must then reach the service.
VARIANTS: dict[str, tuple[dict[str, str], set[str]]] = {
    "plain": ({}, {"FetchShuffleBlocks", "ChunkFetchRequest"}),
    "fetch-to-disk": (
        {"spark.network.maxRemoteBlockSizeFetchToMem": "1"},
        {"FetchShuffleBlocks", "StreamRequest"},
    ),
    "old-protocol": (
        {"spark.shuffle.useOldFetchProtocol": "true"},
        {"OpenBlocks", "ChunkFetchRequest"},
    ),
    "gcm": (
        {
            "spark.authenticate": "true",
            "spark.authenticate.secret": secrets.token_hex(),
            "spark.network.crypto.enabled": "true",
            "spark.network.crypto.cipher": "AES/GCM/NoPadding",
            "spark.network.crypto.saslFallback": "false",
        },
        {"FetchShuffleBlocks", "ChunkFetchRequest"},
    ),
    "restart": (
        {"spark.shuffle.io.maxRetries": "60", "spark.shuffle.io.retryWait": "1s"},
        {"FetchShuffleBlocks", "ChunkFetchRequest"},
    ),
    "host-local": (
        {
            "spark.shuffle.readHostLocalDisk": "true",
            "spark.shuffle.service.fetch.rdd.enabled": "true",
        },
        {"GetLocalDirsForExecutors", "RemoveBlocks"},
    ),
    "standalone": (
        {"spark.executor.cores": "1", "spark.flintwire.shuffle.sweepInterval": "1s"},
        {"FetchShuffleBlocks", "ChunkFetchRequest"},
    ),
    # With a dead root and a full state disk. Spark 3.5 has no TLS.
    "bad-day": (
        {
            "spark.ssl.rpc.enabled": "true",
            "spark.ssl.rpc.keyStore": str(CERTIFICATES / "node.jks"),
            "spark.ssl.rpc.keyStorePassword": "test-only",
            "spark.ssl.rpc.trustStore": str(CERTIFICATES / "authority.jks"),
            "spark.ssl.rpc.trustStorePassword": "test-only",
        },
        {"FetchShuffleBlocks", "ChunkFetchRequest"},
    ),
}


class Service:
    """The shuffle service, as a child process."""

    def __init__(
        self,
        program: str,
        work: Path,
        settings: dict[str, str],
        is_bad_day: bool = False,
    ) -> None:
        self.roots = [work / "disk1", work / "disk2"]
        self.command = [program, "shuffle-service", f"--state-dir={work / 'state'}"]
        for root in self.roots:
            root.mkdir()
        if is_bad_day:
            self.roots.append(work / "dead")
            self.roots[-1].symlink_to(work / "unplugged/disk")
            self.command[:0] = on_a_full_disk(work / "state")
        self.command += [f"--root={root}" for root in self.roots]
        self.command += [f"--conf={key}={value}" for key, value in settings.items()]
        self.port = self.http_port = 0
        self.start()

    def start(self) -> None:
        ports = [f"--listen=127.0.0.1:{self.port}", "--http=127.0.0.1:0"]
        self.process = subprocess.Popen(
            self.command + ports, stdout=subprocess.PIPE, text=True
        )
        self.port, self.http_port = self.announced_port(), self.announced_port()

    def announced_port(self) -> int:
        line = self.process.stdout.readline() if self.process.stdout else ""
        address = re.search(r"127\.0\.0\.1:(\d+)", line)
        if not address:
            sys.exit("FAILED: the service did not start")
        return int(address[1])

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def metrics(self) -> dict[str, float]:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.http_port}/metrics") as page:
            samples = re.findall(
                r"(?m)^flintwire_shuffle_(\S+) (\S+)$", page.read().decode()
            )
        return {name: float(value) for name, value in samples}

    def requests(self) -> set[str]:
        counted = " ".join(name for name, count in self.metrics().items() if count)
        return set(re.findall(r'requests_total\{type="(\w+)"\}', counted))


def on_a_full_disk(path: Path) -> list[str]:
    """A prefix for a command, which alone sees a full file system at `path`."""
    path.mkdir()
    mount = 'mount -t tmpfs -o size=8m tmpfs "$0" && fallocate -l 8MiB "$0/filler" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(path)]
    is_allowed = subprocess.call([*prefix, "true"]) == 0
    check("a file system can be mounted in a user namespace", is_allowed)
    return prefix


def check_bad_day(service: Service, work: Path) -> None:
    metrics = service.metrics()
    check("one root was dead throughout", metrics["unavailable_roots"] == 1)
    check("the store could not be written", metrics["store_writable"] == 0)
    Path(f"/proc/{service.process.pid}/root{work}/state/filler").unlink()
    wait_until(
        "the store is written once there is room",
        lambda: service.metrics()["store_writable"] == 1,
    )


def check(what: str, holds: bool) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")
    print(f"ok: {what}", flush=True)


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.1)
    check(what, holds())


def install_spark(version: str, work: Path) -> None:
    fetched = subprocess.check_output([HERE / "fetch", version], text=True)
    release = Path(fetched.strip())
    # Workers write below SPARK_HOME, so the release gets a stand-in.
    home = work / "home"
    home.mkdir()
    for part in ["bin", "jars", "python"]:
        (home / part).symlink_to(release / part)
    sys.path[:0] = map(str, (release / "python/lib").glob("*.zip"))
    os.environ.pop("SPARK_LOCAL_DIRS", None)
    os.environ.update(
        SPARK_HOME=str(home),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
        PYSPARK_PYTHON=sys.executable,
    )


def start_cluster(work: Path, roots: str, running: ExitStack) -> str:
    """Starts a Master and a Worker, with Spark's own service off, and gives the URL."""

    def start(name: str, *args: str) -> Path:
        log = work / f"{name}.log"
        command = [f"{work}/home/bin/spark-class", f"org.apache.spark.deploy.{name}"]
        command += ["--host", "127.0.0.1", "--port", "0", "--webui-port", "0", *args]
        environment = os.environ | {
            "SPARK_LOCAL_DIRS": roots,
            "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JVM} -Dspark.master.rest.enabled=false",
        }
        with log.open("w") as out:
            daemon = subprocess.Popen(command, env=environment, stdout=out, stderr=out)
        running.callback(daemon.wait)
        running.callback(daemon.terminate)
        return log

    log = start("master.Master")
    url = re.compile(r"Starting Spark master at (spark://\S+)\s")
    wait_until("a Master is up", lambda: bool(url.search(log.read_text())))
    master: str = url.findall(log.read_text())[0]
    start("worker.Worker", "--cores", "2", "--memory", "1g", master)
    return master


def start_spark(settings: dict[str, str]) -> SparkSession:
    from pyspark.sql import SparkSession

    return SparkSession.builder.config(map=settings).getOrCreate()


def run_job(spark: SparkSession, service: Service, work: Path, variant: str) -> None:
    from pyspark import StorageLevel

    context = spark.sparkContext
    map_runs = work / "map-runs"

    def keyed(rows: Iterator[int]) -> Iterator[tuple[int, int]]:
        with map_runs.open("a") as runs:
            runs.write("x")
        return ((row % KEYS, row) for row in rows)

    rows = context.parallelize(range(ROWS), MAPS)
    grouped = rows.mapPartitions(keyed).groupByKey(4).mapValues(sorted)
    groups = {key: list(range(key, ROWS, KEYS)) for key in range(KEYS)}
    check("groupBy gives every group", grouped.collectAsMap() == groups)

    descending = rows.sortBy(lambda row: -row, numPartitions=3).collect()
    check("sort gives every row in order", descending == list(range(ROWS))[::-1])

    left = spark.range(0, ROWS, 1, MAPS).selectExpr("id", "id * 3 AS triple")
    joined = left.join(spark.range(0, ROWS, 2, MAPS), "id").collect()
    pairs = [(row, row * 3) for row in range(0, ROWS, 2)]
    check("join gives every pair", sorted(map(tuple, joined)) == pairs)

    persisted = rows.map(str).persist(StorageLevel.DISK_ONLY)
    check("a persisted RDD has every row", persisted.count() == ROWS)
    check("both executors registered", service.metrics()["registered_executors"] == 2)

    scheduler = context._jsc.sc()
    scheduler.killExecutor(scheduler.getExecutorIds().head())
    # The driver has a block manager too.
    wait_until(
        "an executor is lost", lambda: scheduler.getExecutorMemoryStatus().size() == 2
    )

    if variant == "restart":
        service.close()
    with ThreadPoolExecutor() as background:
        again = background.submit(grouped.collectAsMap)
        if variant == "restart":
            logs = list(work.glob("home/work/*/*/stderr"))
            wait_until(
                "a fetch finds the service killed, and waits to retry",
                lambda: any(b"Retrying fetch" in log.read_bytes() for log in logs),
            )
            service.start()
        check("the first shuffle is read again", again.result() == groups)
    check("no map task ran twice", map_runs.read_text() == "x" * MAPS)

    if variant == "host-local":
        persisted.unpersist(blocking=True)
        wait_until(
            "the lost executor's RDD blocks are removed",
            lambda: not any(work.glob("disk*/**/rdd_*")),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spark", choices=["4.3.0", "3.5.10"], default="4.3.0")
    parser.add_argument("--variant", choices=VARIANTS, default="plain")
    parser.add_argument("--flintwire", help="the program; by default, cargo builds it")
    args = parser.parse_args()
    if not args.flintwire:
        target = HERE.parents[1] / "target"
        build = ["cargo", "build", "--bin=flintwire", f"--target-dir={target}"]
        subprocess.run(build, cwd=target.parent, check=True)
        args.flintwire = str(target / "debug/flintwire")

    settings, expected = VARIANTS[args.variant]
    is_bad_day = args.variant == "bad-day"
    if is_bad_day and args.spark != "4.3.0":
        parser.error("the variant bad-day uses TLS, which needs Spark 4")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work,
        closing(Service(args.flintwire, Path(work), settings, is_bad_day)) as service,
        ExitStack() as cluster,
    ):
        install_spark(args.spark, Path(work))
        roots = ",".join(map(str, service.roots))
        placement = {
            "spark.shuffle.service.port": str(service.port),
            "spark.local.dir": roots,
            "spark.sql.warehouse.dir": f"{work}/warehouse",
        }
        if args.variant == "standalone":
            placement["spark.master"] = start_cluster(Path(work), roots, cluster)
        with start_spark(SETTINGS | settings | placement) as spark:
            run_job(spark, service, Path(work), args.variant)
        if args.variant == "standalone":
            wait_until(
                "the Worker deletes the directories, and the service forgets them",
                lambda: service.metrics()["registered_executors"] == 0,
            )
        if is_bad_day:
            check_bad_day(service, Path(work))

        metrics, received = service.metrics(), service.requests()
        check(f"the service received {sorted(received)}", expected <= received)
        check("it failed no request", metrics["failures_total"] == 0)
        blocks, size = metrics["blocks_total"], metrics["block_bytes_total"]
        print(f"PASSED on Spark {args.spark}: {blocks:.0f} blocks, {size:.0f} bytes")


if __name__ == "__main__":
    main()
