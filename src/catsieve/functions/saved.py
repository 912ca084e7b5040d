"""A function apart from any job: the record that `save` and the FITS export write."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field, JsonValue

from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.cube.within import Within
from catsieve.errors import JobError
from catsieve.functions import regrid
from catsieve.functions.base import Function
from catsieve.functions.counted import Counted
from catsieve.functions.estimators import Estimator
from catsieve.functions.footprint import fields_from, fields_to_bytes, footprint_from
from catsieve.functions.pairs import Pairs
from catsieve.functions.product import Factor, Product
from catsieve.functions.recipe import Recipe
from catsieve.functions.stored import ShardRecord, StoredCube, store_cube
from catsieve.spec.axis import as_in_a_job, axes_from
from catsieve.storage.folder import Folder, PathLike
from catsieve.storage.record import CheckedFile, Reader, Record, RowCounts, Writer
from catsieve.storage.sky_map import MapRecord, SkyMap
from catsieve.version import VERSION


class FactorRecord(Record):
    name: str
    power: Literal[1, -1]
    sky: Sky | None
    axes: dict[str, dict[str, JsonValue]]  # as in a job
    units: dict[str, str]
    rows: RowCounts | None
    recipe: Recipe | None
    origins: list[str]
    footprint: CheckedFile | None
    sums: list[str]  # the columns of the shards
    shards: list[ShardRecord]
    within: list[Within | None]  # by axis, or empty
    estimator: str  # its kind
    settings: dict[str, JsonValue]  # that kind's own
    fields: CheckedFile | None = None  # in place of `sky`
    maps: dict[str, MapRecord] = Field(default_factory=dict)
    pairs: list[list[ShardRecord]] = Field(default_factory=list)
    variations: dict[str, "FactorRecord | None"] = Field(default_factory=dict)


class FunctionRecord(Record):
    name: str
    factors: list[FactorRecord]


class SavedRecord(Record):
    """`result.json`."""

    function: FunctionRecord
    warnings: list[str]
    versions: dict[str, str]


def factors_of(function: Function) -> Sequence[Factor]:
    if isinstance(function, Product):
        return function.factors
    assert isinstance(function, Counted)
    return [Factor(function, 1)]


def has_callable(function: Function) -> bool:
    return isinstance(function, Product) and bool(function.formulas)


def digest(function: Function) -> list[object] | None:
    """Return what changes whenever its values may. Nothing shows that of a callable."""
    if has_callable(function):
        return None
    return [function.name, *map(_digest, factors_of(function))]


def _digest(factor: Factor) -> object:
    own = factor.function
    footprint = (
        own.footprint and hashlib.blake2b(own.footprint.runs("icrs").bounds.tobytes()).hexdigest()
    )
    recipe = own.recipe and own.recipe.model_dump()
    varied = {name: other and other.identity for name, other in own.variations.items()}
    return [factor.power, own.identity, repr(own.grid), dict(own.units), recipe, footprint, varied]


def store(function: Function, write: Writer) -> SavedRecord:
    if has_callable(function):
        raise JobError(
            "a callable cannot be saved. Save the other factors, and multiply again after opening "
            "them. Or export the product's values."
        )
    stored_maps: dict[str, MapRecord] = {}

    def store_map(map: SkyMap) -> MapRecord:
        """Store each once, however many factors and variations use it."""
        if (digest := map.record.digest) not in stored_maps:
            stored_maps[digest] = map.store(write, f"maps/{digest}")
        return stored_maps[digest]

    factors = [
        _store(factor, f"factor-{at}", write, store_map)
        for at, factor in enumerate(factors_of(function))
    ]
    record = FunctionRecord(name=function.name, factors=factors)
    return SavedRecord(function=record, warnings=[], versions={"catsieve": VERSION})


def _store(
    factor: Factor, folder: str, write: Writer, store_map: Callable[[SkyMap], MapRecord]
) -> FactorRecord:
    function = factor.function
    estimator = function.estimator
    footprint = function.footprint
    sky = function.grid.sky
    # The cube may hold other subsamples too.
    own_sums = (
        estimator.onto(function.grid, regrid.same_bins(function.grid)).cube
        if estimator.has_counts
        else estimator.cube
    )
    return FactorRecord(
        name=function.name,
        power=1 if factor.power == 1 else -1,
        sky=sky if isinstance(sky, Sky) else None,
        fields=write(f"{folder}/fields.npz", fields_to_bytes(sky))
        if isinstance(sky, Fields)
        else None,
        maps={name: store_map(map) for name, map in function.maps.items()},
        axes={axis.name: as_in_a_job(axis) for axis in function.grid.axes},
        units=dict(function.units),
        rows=function.counts,
        recipe=function.recipe,
        origins=sorted(function.origins),
        footprint=write(f"{folder}/footprint.npz", footprint.to_bytes()) if footprint else None,
        sums=list(estimator.names),
        shards=store_cube(write, f"{folder}/counts", own_sums),
        within=list(estimator.within),
        estimator=estimator.kind,
        settings=estimator.store(write, folder),
        pairs=[own.store(write, f"{folder}/pairs-{at}") for at, own in enumerate(estimator.pairs)],
        variations={
            name: _store(Factor(own, 1), f"{folder}/variations/{name}", write, store_map)
            if own
            else None
            for name, own in function.variations.items()
        },
    )


def save(function: Function, path: PathLike, *, overwrite: bool) -> Folder:
    folder = Folder(path)
    with folder.staging(None, overwrite=overwrite) as staging:

        def write(name: str, data: bytes) -> CheckedFile:
            staging.make(name.rpartition("/")[0])
            return staging.store(name, data)

        folder.publish(staging, store(function, write), None)
    return folder


def load(record: FunctionRecord, read: Reader, kinds: Mapping[str, type[Estimator]]) -> Function:
    factors = [Factor(_load(factor, read, kinds), factor.power) for factor in record.factors]
    return Product(record.name, factors, []) if len(factors) > 1 else factors[0].function


def _load(record: FactorRecord, read: Reader, kinds: Mapping[str, type[Estimator]]) -> Counted:
    sky = fields_from(read(record.fields)) if record.fields else record.sky
    grid = Grid(sky, axes_from(record.axes))
    cube = StoredCube(grid, read, record.shards)
    names = {name: name for name in record.sums}
    estimator = kinds[record.estimator].load(cube, names, record.settings, record.within)
    estimator = replace(estimator, pairs=[Pairs.stored(cube, own, None) for own in record.pairs])
    varied = {
        name: _load(own, read, kinds) if own else None for name, own in record.variations.items()
    }
    footprint = footprint_from(read(record.footprint)) if record.footprint else None
    origins = frozenset(record.origins)
    return Counted(
        record.name,
        grid,
        estimator,
        record.rows,
        record.units,
        footprint,
        origins,
        record.recipe,
        variations=varied,
        maps={name: SkyMap(own, read) for name, own in record.maps.items()},
    )
