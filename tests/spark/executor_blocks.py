"""Runs one executor that holds a shuffle and a broadcast, for tests of its block port.

Usage: executor_blocks.py VERSION

Prints one line of JSON that describes it, then runs until standard input ends.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from shuffle_job import SETTINGS, install_spark, start_spark

if TYPE_CHECKING:
    from py4j.java_gateway import JVMView


def upload_metadata(jvm: JVMView, version: str) -> bytes:
    """What an executor of this release expects with a block that it is to keep on disk."""
    spark = jvm.org.apache.spark
    level = spark.storage.StorageLevel.DISK_ONLY()
    tag = jvm.scala.reflect.ClassTag.Any()
    if version.startswith("3."):
        value = jvm.scala.Tuple2(level, tag)
    else:
        no_checksum = jvm.scala.Option.empty()
        value = spark.network.netty.BlockReplicationMetadata(
            level, tag, no_checksum, False
        )
    serialized = jvm.java.io.ByteArrayOutputStream()
    stream = jvm.java.io.ObjectOutputStream(serialized)
    stream.writeObject(value)
    stream.close()
    return bytes(serialized.toByteArray())


def main(version: str, work: Path) -> None:
    settings = SETTINGS | {
        "spark.master": "local-cluster[1,1,1024]",
        "spark.shuffle.service.enabled": "false",
        "spark.broadcast.compress": "false",
        "spark.local.dir": str(work),
        "spark.sql.warehouse.dir": str(work / "warehouse"),
    }
    install_spark(version, work)
    with start_spark(settings) as spark:
        context, jvm = spark.sparkContext, spark._jvm
        shuffled = (
            context.parallelize(range(3000), 2)
            .map(lambda row: (row, row))
            .partitionBy(3)
        )
        shuffled.count()
        broadcast = context.broadcast("a broadcast value")
        context.parallelize([0], 1).map(lambda _: broadcast.value).collect()
        # Not through SparkEnv, whose methods in 4.3.0 name a class that pyspark lacks.
        context._jsc.sc().listenerBus().waitUntilEmpty()
        executor = context._jsc.sc().statusStore().executorSummary("0")
        description = {
            "app_id": context.applicationId,
            "port": int(executor.hostPort().rpartition(":")[2]),
            "dir": str(next(work.glob("**/shuffle_0_0_0.data")).parents[1]),
            "broadcast_id": broadcast._jbroadcast.id(),
            "metadata": list(upload_metadata(jvm, version)),
        }
        print("executor:", json.dumps(description), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        main(sys.argv[1], Path(directory))
