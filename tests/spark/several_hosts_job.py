#!/usr/bin/env python3
"""Runs a PySpark job under dynamic allocation on two hosts, each a network namespace.

Each host has its own address, Worker, directory and `flintwire shuffle-service`. The driver and
the Master are on a third. Executors write a shuffle and are released; later ones read it, also
while a service is killed and while a link is down. Tasks and stages get one attempt.

It needs Linux, iproute2, and the right to make network namespaces. It leaves none behind, and
does not touch this machine's network.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from hosts import DRIVER, WORKERS, Host, ip, move_to_own_network, start
from shuffle_job import SETTINGS, check, install_spark, start_spark, wait_until
from support import (
    PATIENT_FETCHES,
    Shuffle,
    arguments,
    name_hosts,
    on_two_executors,
    read_metrics,
    tcp_queues,
)

if TYPE_CHECKING:
    from pyspark import SparkContext

MASTER = f"spark://{DRIVER}:7077"
OUTAGE_SECONDS = 3

DYNAMIC_ALLOCATION = {
    "spark.master": MASTER,
    "spark.executor.cores": "1",
    "spark.shuffle.readHostLocalDisk": "true",
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.initialExecutors": "2",
    "spark.dynamicAllocation.executorIdleTimeout": "2s",
    "spark.dynamicAllocation.shuffleTracking.enabled": "false",
}


class Worker(Host):
    """A host with a Worker and a shuffle service."""

    def __init__(
        self, address: str, work: Path, program: str, running: ExitStack
    ) -> None:
        super().__init__(address, running)
        self.program, self.running = program, running
        self.dir = work / address
        (self.dir / "disk").mkdir(parents=True)
        self.start_service()
        worker = ["-c", "1", "-m", "1g", "-d", f"{self.dir}/work", MASTER]
        variables = [f"SPARK_LOCAL_DIRS={self.dir}/disk"]
        variables += [f"SPARK_LOCAL_IP={address}", f"SPARK_LOCAL_HOSTNAME={address}"]
        command = spark_class(work, "worker.Worker", *worker)
        start([*self.inside, "env", *variables, *command], running)

    def start_service(self) -> None:
        command = [*self.inside, self.program, "shuffle-service"]
        command += [f"--listen={self.address}:7337", f"--http={self.address}:7338"]
        command += [f"--root={self.dir}/disk", f"--state-dir={self.dir}/state"]
        self.service = start(command, self.running, announces=True)

    def metrics(self) -> dict[str, float]:
        return read_metrics(f"{self.address}:7338")

    def has_retried_a_fetch(self) -> bool:
        logs = self.dir.glob("work/*/*/stderr")
        return any(b"Retrying fetch" in log.read_bytes() for log in logs)

    def is_waiting_for(self, other: Host) -> bool:
        queues = tcp_queues(f"dst {other.address}:7337", self.inside)
        return any(unacknowledged for _, unacknowledged in queues)


def spark_class(work: Path, name: str, *args: str) -> list[str]:
    return [f"{work}/home/bin/spark-class", f"org.apache.spark.deploy.{name}", *args]


def run_job(context: SparkContext, hosts: list[Worker], work: Path) -> None:
    shuffle = Shuffle(context, work)
    shuffle.read("at first")
    scheduler = context._jsc.sc()
    wait_until(
        "all executors are released", lambda: scheduler.getExecutorIds().isEmpty()
    )
    before = [host.metrics() for host in hosts]

    # Executors that hold cached blocks are kept, so that one on each host does every later read.
    cached = on_two_executors(context.parallelize(range(2), 2), work / "later").cache()
    cached.count()
    shuffle.read("read by later executors")
    for host, earlier in zip(hosts, before):
        now = host.metrics()
        added = now["registered_executors"] - earlier["registered_executors"]
        check(f"{host.address} has a new executor", added > 0)
        # An executor opens its own host's files itself.
        sent = now["block_bytes_total"] - earlier["block_bytes_total"]
        check(f"it sent {sent:.0f} bytes across the link", sent > 0)

    first, second = hosts
    background = ThreadPoolExecutor()
    first.service.kill()
    reading = background.submit(shuffle.read, "across a restart of a service")
    wait_until("a fetch finds the service killed", second.has_retried_a_fetch)
    first.start_service()
    reading.result()
    check("the restarted service served blocks", first.metrics()["blocks_total"] > 0)

    ip(f"link set {second.link} down")
    reading = background.submit(shuffle.read, "across an outage of a link")
    wait_until("a fetch finds the link down", lambda: first.is_waiting_for(second))
    time.sleep(OUTAGE_SECONDS)
    check("the job waits for the link", not reading.done())
    ip(f"link set {second.link} up")
    reading.result()

    failures = sum(host.metrics()["failures_total"] for host in hosts)
    check("no service failed a request", failures == 0)


def main() -> None:
    args = arguments(__doc__)
    move_to_own_network()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        ExitStack() as running,
    ):
        work = Path(directory)
        install_spark(args.spark, work)
        name_hosts(work, [DRIVER, *WORKERS])
        os.environ.update(SPARK_LOCAL_IP=DRIVER, SPARK_LOCAL_HOSTNAME=DRIVER)
        start(spark_class(work, "master.Master"), running)
        wait_until("a Master is up", lambda: listens(7077))
        hosts = [Worker(address, work, args.flintwire, running) for address in WORKERS]
        settings = SETTINGS | PATIENT_FETCHES | DYNAMIC_ALLOCATION
        with start_spark(settings | {"spark.local.dir": f"{work}/driver"}) as spark:
            run_job(spark.sparkContext, hosts, work)
    print(f"PASSED on Spark {args.spark}")


def listens(port: int) -> bool:
    return bool(subprocess.check_output(["ss", "-Hltn", f"sport {port}"]))


if __name__ == "__main__":
    main()
