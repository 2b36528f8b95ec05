#!/usr/bin/env python3
"""Upgrades the services ten times under a stock PySpark application that merges on YARN.

Connections are encrypted, each application has its own secret, and Spark may retry nothing. This
needs root, as merge_job.py does.
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from merge_job import PUSHING, SITE, GatedShuffle
from shuffle_job import check, start_spark, wait_until
from support import arguments
from yarn_cluster import Cluster, NodeManager, empty_cluster, prepare, processes_with

if TYPE_CHECKING:
    from pyspark import SparkContext

UPGRADES = 10
ENCRYPTED = {"spark.network.crypto.enabled": "true"}
NO_RETRIES = {"spark.shuffle.io.maxRetries": "0", "spark.locality.wait": "0"}


def operate(node: NodeManager, *command: str) -> subprocess.CompletedProcess[str]:
    words = [node.cluster.program, *command, f"--state-dir={node.stores}/flintwire"]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def upgrade(cluster: Cluster) -> None:
    for node in cluster.nodes:
        answer = operate(node, "upgrade")
        check((answer.stdout + answer.stderr).strip(), answer.returncode == 0)


def pushes(cluster: Cluster) -> float:
    name = 'requests_total{type="PushBlockStream"}'
    return sum(node.metrics()[name] for node in cluster.nodes)


def children(node: NodeManager) -> list[int]:
    return processes_with(f"--verbose\0--state-dir={node.dir}/")


def run(context: SparkContext, cluster: Cluster, program: Path) -> None:
    first = GatedShuffle(context, cluster.work, "first")
    with ThreadPoolExecutor() as background:
        reading = background.submit(first.read, "after upgrades while maps pushed")
        for wave in range(3):
            before = pushes(cluster)
            first.let_in(wave)
            wait_until("blocks are pushed", lambda: pushes(cluster) > before)
            upgrade(cluster)
        check("every block was merged", reading.result() == 0)

        is_upgrading = True

        def keep_shuffling() -> int:
            rounds = 0
            while is_upgrading:
                shuffle = GatedShuffle(context, cluster.work, f"round-{rounds}")
                shuffle.let_in(0, 1, 2)
                check("every block was merged", shuffle.read("during upgrades") == 0)
                rounds += 1
            return rounds

        shuffling = background.submit(keep_shuffling)
        try:
            for _ in range(3, UPGRADES):
                wait_until(
                    "the new services are in use",
                    lambda: pushes(cluster) > 0 or shuffling.done(),
                )
                upgrade(cluster)
        finally:
            is_upgrading = False
        check("shuffles ran throughout", shuffling.result() > 0)

    node = cluster.nodes[0]
    program.unlink()
    program.write_text("#!/bin/sh\necho this program is broken >&2\nexit 3\n")
    program.chmod(0o755)
    check("a broken program is named", "is broken" in operate(node, "upgrade").stderr)
    check("the first shuffle is still all merged", first.read("at the end") == 0)

    for node in cluster.nodes:
        listed = operate(node, "shuffle-apps", "list").stdout
        check(f"a node still has {listed.strip()}", "1 executor" in listed)
        trouble = re.findall(
            r"Retrying (?:fetch|push)|Failed to connect|Still have \d+ requests",
            node.container_logs(),
        )
        check("no executor retried, or lost a request", not trouble)
        pauses = re.findall(r"handed over .* paused=(\S+)", node.log())
        check(f"the pauses were {', '.join(pauses)}", len(pauses) == UPGRADES)
        check("no child was restarted", "started again" not in node.log())

    for node in cluster.nodes:
        operate(node, "shuffle-apps", "throttle", context.applicationId, "50k")
    check("a throttled job succeeds", first.read("under a throttle") == 0)
    reports = (
        json.loads(operate(node, "top", "--json").stdout) for node in cluster.nodes
    )
    held = sum(report["applications"][0]["throttled_seconds"] for report in reports)
    check(f"its blocks were held for {held:.1f} s", held > 1)


def main() -> None:
    args = arguments(__doc__)
    prepare(args.flintwire, args.spark)
    with empty_cluster(args.flintwire, args.spark) as cluster:
        program = Path(shutil.copy(args.flintwire, cluster.work))
        site = SITE | ENCRYPTED | {"spark.flintwire.yarn.program": str(program)}
        for host in cluster.hosts:
            cluster.add_node(host, site)
        cluster.start_nodes()
        with start_spark(cluster.settings | ENCRYPTED | NO_RETRIES | PUSHING) as spark:
            run(spark.sparkContext, cluster, program)
        for node in cluster.nodes:
            wait_until("the replaced children exit", lambda: len(children(node)) == 1)
            wait_until("the application's end arrives", lambda: not node.applications())
            wait_until(
                "JMX follows the latest child", lambda: node.bean()["flintwireUp"] == 1
            )
            node.stop()
            check("a stop ends it", not children(node))
    print(f"PASSED on Spark {args.spark}")


if __name__ == "__main__":
    main()
