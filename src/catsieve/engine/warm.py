"""What the nursery loads once, so that no worker has to."""

from importlib import import_module

from catsieve.version import identity


def up() -> None:
    identity()
    for name in (
        "passes.count",
        "passes.weigh",
        "catalog.formats.parquet",
        "engine.task",
        "cube.kernels",
    ):
        import_module(f"catsieve.{name}")
