import shutil

import pytest

from tests.integrations.local_spark import local_spark


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    pytest.importorskip("pyspark")
    if not shutil.which("java"):
        pytest.skip("Java is not installed")
    settings = {
        "spark.sql.execution.arrow.maxRecordsPerBatch": "700",  # so that streams span batches
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # short jobs never repay the full JIT
    }
    with local_spark(tmp_path_factory.mktemp("spark"), cores=1, **settings) as session:
        yield session
