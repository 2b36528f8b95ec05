#!/usr/bin/env python3
"""Runs a merging application in YARN's cluster mode, under dynamic allocation.

Its first attempt fails after one shuffle. The second writes that shuffle again, lets all its
executors go, and reads it with new ones. This file is also the application.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from merge_job import PUSHING, SITE, GatedShuffle
from shuffle_job import HERE, check, start_spark, wait_until
from support import PATIENT_FETCHES, arguments
from yarn_cluster import prepare, yarn_cluster

DYNAMIC_ALLOCATION = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.maxExecutors": "2",
    "spark.dynamicAllocation.executorIdleTimeout": "10s",
    "spark.dynamicAllocation.shuffleTracking.enabled": "false",
    "spark.shuffle.push.mergersMinStaticThreshold": "2",
}


def application(work: Path) -> None:
    attempt = 2 if (work / "attempt-1").exists() else 1
    with start_spark({}) as spark:
        context = spark.sparkContext
        scheduler = context._jsc.sc()
        # Spark chooses mergers among the hosts whose block managers have registered.
        wait_until(
            "the driver and two executors have block managers",
            lambda: scheduler.getExecutorMemoryStatus().size() == 3,
        )
        shuffle = GatedShuffle(context, work, f"attempt-{attempt}")
        shuffle.let_in(0, 1, 2)
        shuffle.read(f"in attempt {attempt}")
        if attempt == 1:
            os._exit(1)
        wait_until(
            "the first attempt's merged files are deleted",
            lambda: not any(work.glob("*/disk*/usercache/*/*/*/merge_manager_1/*/*")),
        )
        wait_until("no executor is left", lambda: scheduler.getExecutorIds().isEmpty())
        shuffle.read("with new executors")
    (work / "passed").touch()


def main() -> None:
    args = arguments(__doc__)
    prepare(args.flintwire, args.spark)
    with yarn_cluster(args.flintwire, args.spark, SITE) as cluster:
        settings = cluster.settings | PATIENT_FETCHES | PUSHING | DYNAMIC_ALLOCATION
        del settings["spark.driver.host"]
        settings["spark.yarn.appMasterEnv.PYTHONPATH"] = str(HERE)
        settings["spark.yarn.appMasterEnv.PYTHONDONTWRITEBYTECODE"] = "1"
        settings["spark.pyspark.python"] = sys.executable
        submit = [f"{cluster.work}/home/bin/spark-submit", "--deploy-mode=cluster"]
        submit += [f"--conf={key}={value}" for key, value in settings.items()]
        status = subprocess.call([*submit, __file__, "application", cluster.work])
        has_passed = status == 0 and (cluster.work / "passed").exists()
        check("the second attempt has passed", has_passed)
        wait_until(
            "the services have forgotten the application",
            lambda: not any(node.applications() for node in cluster.nodes),
        )
    print(f"PASSED on Spark {args.spark}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["application"]:
        application(Path(sys.argv[2]))
    else:
        main()
