import pytest
from helpers import SHARED
from hypothesis import HealthCheck, settings

import catsieve
from catsieve.catalog import chunks

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def data():
    """The folder of real catalogs, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip(f"the real catalogs are not in {SHARED}")
    return SHARED


@pytest.fixture
def run(tmp_path_factory):
    """Run a job in this process, into a fresh folder."""

    def run(source, *, workers=0, **job):
        output = tmp_path_factory.mktemp("out") / "result"
        if hasattr(source, "keys"):  # a table in memory
            return catsieve.run(job, catalog=source, output=output, workers=workers)
        names = [str(one) for one in source] if isinstance(source, list) else str(source)
        return catsieve.run({"catalog": names, **job}, output=output, workers=workers)

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 2_000)
