import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]


@contextmanager
def local_spark(directory, cores=2, **settings):
    """A real Spark on loopback, whose workers run this interpreter and this checkout."""
    from pyspark.sql import SparkSession

    variables = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(directory),
        **settings,
    }
    with mock.patch.dict(os.environ, variables):
        session = SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate()
        try:
            yield session
        finally:
            session.stop()
