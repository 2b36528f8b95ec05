#!/usr/bin/env python3
"""Switches two NodeManagers from Spark's shuffle service to flintwire, back, and forward again.

A job with authentication runs throughout, and reads merged and unmerged shuffles after each
switch. Its executor on one node has gone, so only the stores can keep the secret there. Tasks and
stages get one attempt. Spark's stores are RocksDB under Spark 4, and LevelDB under Spark 3.5.
"""

from __future__ import annotations

import os
import subprocess
from typing import TYPE_CHECKING

from merge_job import PUSHING, SITE, GatedShuffle
from shuffle_job import HERE, MAPS, check, start_spark, wait_until
from support import PATIENT_FETCHES, arguments, on_two_executors
from yarn_cluster import PLUG_IN, SERVICE, Cluster, empty_cluster, output_of, prepare

if TYPE_CHECKING:
    from pyspark import SparkContext

SPARKS = "org.apache.spark.network.yarn.YarnShuffleService"
BEANS = ["sparkShuffleService", "PushBasedShuffleMergeManager"]
LARGE = 100_000


class UnmergedShuffle:
    """Its blocks are too large for Spark to push."""

    def __init__(self, context: SparkContext, cluster: Cluster) -> None:
        self.map_runs = cluster.work / "unmerged"
        maps = on_two_executors(context.parallelize(range(MAPS), MAPS), self.map_runs)
        rows = maps.map(lambda number: (0, (number, os.urandom(LARGE))))
        self.rows = rows.partitionBy(1).map(lambda row: (row[1][0], len(row[1][1])))

    def read(self, when: str) -> None:
        is_right = sorted(self.rows.collect()) == [(n, LARGE) for n in range(MAPS)]
        ran_once = len(os.listdir(self.map_runs)) == MAPS
        check(
            f"{when}, unmerged rows are right and no map reran", is_right and ran_once
        )


def switch(cluster: Cluster, service: str) -> None:
    """On the way back, one NodeManager is killed, and the command stands in for its stop."""
    first, second = cluster.nodes
    first.stop()
    if service == SPARKS:
        second.kill()
        wait_until("its child has ended", lambda: not second.service_pid())
        ours, sparks = second.site[f"{SERVICE}.classpath"].split(":")
        yarn_jar = second.command("org.apache.hadoop.util.RunJar", sparks)
        subprocess.check_call([*yarn_jar, ours])
    else:
        second.stop()
    for node in cluster.nodes:
        node.site[f"{SERVICE}.class"] = service
        (node.dir / "nodemanager.log").unlink()
    cluster.start_nodes()


def run(context: SparkContext, cluster: Cluster) -> None:
    unmerged = UnmergedShuffle(context, cluster)
    merged: list[GatedShuffle] = []

    def write_one_and_read_all(when: str) -> None:
        unmerged.read(when)
        merged.append(GatedShuffle(context, cluster.work, f"merged-{len(merged)}"))
        merged[-1].let_in(0, 1, 2)
        for shuffle in merged:
            shuffle.read(when)

    def known() -> set[str]:
        return {app_id for node in cluster.nodes for app_id in node.applications()}

    def attributes() -> list[set[str]]:
        return [set(cluster.nodes[0].bean(name)) for name in BEANS]

    write_one_and_read_all("with Spark's service")
    sparks_attributes = attributes()
    scheduler = context._jsc.sc()
    scheduler.killExecutor("1")
    wait_until("one executor is left", lambda: scheduler.getExecutorIds().size() == 1)
    ends_under_ours = cluster.start_application("first secret")

    switch(cluster, PLUG_IN)
    check("both applications are known", len(known()) == 2)
    write_one_and_read_all("after the switch")
    for sparks, ours in zip(sparks_attributes, attributes()):
        is_whole = len(sparks) > 20 and sparks <= ours
        check(f"JMX has all that Spark shows, but for {sparks - ours}", is_whole)
    wait_until(
        "it counts the bytes served, and times the requests",
        lambda: any(
            bean["blockTransferRateBytes_count"] >= LARGE
            and bean["blockTransferRateBytes_rate1"] > 0
            and 0 < bean["openBlockRequestLatencyMillis_50thPercentile"] < 1000
            for bean in (node.bean() for node in cluster.nodes)
        ),
    )
    cluster.stop_application(ends_under_ours)
    ends_under_sparks = cluster.start_application("second secret")
    wait_until("that is relayed", lambda: ends_under_sparks in known())
    wait_until("as is the end", lambda: ends_under_ours not in known())

    switch(cluster, SPARKS)
    logs = "".join(node.log() for node in cluster.nodes)
    reloaded = "Reloading tokens for app: "
    check("Spark has the new application", reloaded + ends_under_sparks in logs)
    check("and not the ended one", reloaded + ends_under_ours not in logs)
    write_one_and_read_all("after going back")
    cluster.stop_application(ends_under_sparks)

    switch(cluster, PLUG_IN)
    check("no ended application is back", known() == {context.applicationId})
    write_one_and_read_all("after the second switch")


def main() -> None:
    args = arguments(__doc__)
    prepare(args.flintwire, args.spark)
    with empty_cluster(args.flintwire, args.spark) as cluster:
        sparks_jars = output_of(HERE / "fetch-jars", "spark-service", "3.5.5")
        site = SITE | {
            f"{SERVICE}.class": SPARKS,
            f"{SERVICE}.classpath": f"{cluster.jar}:{sparks_jars}/*",
        }
        if args.spark == "4.3.0":
            site["spark.shuffle.service.db.backend"] = "ROCKSDB"
        for host in cluster.hosts:
            cluster.add_node(host, site)
        cluster.start_nodes()
        settings = cluster.settings | PATIENT_FETCHES | PUSHING
        settings["spark.shuffle.push.maxBlockSizeToPush"] = "64k"
        with start_spark(settings) as spark:
            run(spark.sparkContext, cluster)
    print(f"PASSED on Spark {args.spark}")


if __name__ == "__main__":
    main()
