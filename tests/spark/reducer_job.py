"""Runs applications whose shuffles are there to be read from outside.

Usage: reducer_job.py VERSION FLINTWIRE

Each line of input is a JSON object, and is answered with a line `answer: JSON`.

    {"start": SETTINGS}    stops the last application, and starts one; gives its driver's URL
    {"shuffle": [ROWS, MAPS, PARTITIONS]}
                           shuffles rows (id, id * 7); gives the shuffle's id, and the count and the
                           sum of the ids that Spark's own reducers found in each partition
    {"time": null}         has one task read all of that shuffle again; gives its milliseconds
"""

from __future__ import annotations

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shuffle_job import SETTINGS, Service, install_spark, start_spark

if TYPE_CHECKING:
    from py4j.java_gateway import JavaObject
    from pyspark.sql import SparkSession

# Several chunks to a partition.
SERVICE_SETTINGS = {"spark.shuffle.push.server.minChunkSizeInMergedShuffleFile": "8k"}


class Job:
    def __init__(self, work: Path, service: Service) -> None:
        self.work, self.service = work, service
        self.spark: SparkSession | None = None
        self.exchange: JavaObject = None

    def start(self, settings: dict[str, str]) -> dict[str, str]:
        from pyspark import SparkContext

        self.close()
        if SparkContext._jvm:
            # The JVM keeps the first application's settings as defaults for later ones.
            system = SparkContext._jvm.System
            for key in list(system.getProperties().stringPropertyNames()):
                if key.startswith("spark."):
                    system.clearProperty(key)
        own = {
            "spark.app.name": "reducer",
            # A shuffle stays when the garbage collector takes its DataFrame.
            "spark.cleaner.referenceTracking": "false",
            "spark.shuffle.service.enabled": "false",
            "spark.shuffle.service.port": str(self.service.port),
            "spark.local.dir": str(self.service.roots[0]),
            "spark.sql.adaptive.enabled": "false",
            # Under spark.testing, Spark 4 would delete a shuffle when its query ends.
            "spark.sql.classic.shuffleDependency.fileCleanup.enabled": "false",
            "spark.sql.warehouse.dir": str(self.work / "warehouse"),
            "spark.test.home": str(self.work / "home"),
        }
        self.spark = start_spark(SETTINGS | own | settings)
        log4j = self.spark._jvm.org.apache.logging.log4j
        # This logger says when statuses are sent as a broadcast.
        log4j.core.config.Configurator.setLevel(
            "org.apache.spark.MapOutputTracker", log4j.Level.INFO
        )
        port = self.spark.conf.get("spark.driver.port")
        return {"url": f"spark://127.0.0.1:{port}", "dir": own["spark.local.dir"]}

    def shuffle(self, shape: list[int]) -> dict[str, Any]:
        assert self.spark
        rows, maps, partitions = shape
        frame = self.spark.range(0, rows, 1, maps).selectExpr("id", "id * 7 AS other")
        frame = frame.repartition(partitions, "id")
        # One task reads every partition, since thousands of tasks would take minutes.
        frame = frame.selectExpr("spark_partition_id() AS part", "id", "other")
        frame = frame.coalesce(1).groupBy("part")
        frame = frame.agg({"*": "count", "id": "sum", "other": "max"})
        frame = frame.select("part", "count(1)", "sum(id)", "max(other)")

        self.exchange = frame._jdf.queryExecution().executedPlan()
        while self.exchange.nodeName() != "Exchange":
            self.exchange = self.exchange.children().apply(0)
        dependency = self.exchange.shuffleDependency()
        if self.spark.conf.get("spark.shuffle.push.enabled", "false") == "true":
            # Outside YARN, a driver finds no mergers by itself.
            jvm = self.spark._jvm
            merger = jvm.org.apache.spark.storage.BlockManagerId.apply(
                "shuffle-push-merger",
                "127.0.0.1",
                self.service.port,
                jvm.scala.Option.empty(),
            )
            dependency.setMergerLocs(jvm.PythonUtils.toSeq([merger]))
        found = [list(row)[:3] for row in frame.collect()]
        return {"id": dependency.shuffleId(), "partitions": found}

    def time(self, _: None) -> int:
        assert self.spark
        rows = self.exchange.execute().toJavaRDD().coalesce(1)
        rows.count()
        context = self.spark.sparkContext
        tracker, driver = context.statusTracker(), context._jsc.sc()
        driver.listenerBus().waitUntilEmpty()
        stages = tracker.getJobInfo(max(tracker.getJobIdsForGroup())).stageIds
        return int(driver.statusStore().lastStageAttempt(max(stages)).executorRunTime())

    def close(self) -> None:
        if self.spark:
            self.spark.stop()


def main(version: str, program: str, work: Path) -> None:
    install_spark(version, work)
    with (
        closing(Service(program, work, SERVICE_SETTINGS)) as service,
        closing(Job(work, service)) as job,
    ):
        for line in sys.stdin:
            [(command, argument)] = json.loads(line).items()
            print("answer:", json.dumps(getattr(job, command)(argument)), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        main(sys.argv[1], sys.argv[2], Path(directory))
