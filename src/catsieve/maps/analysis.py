"""The `maps` section as an analysis. It runs early, since the others use its columns."""

from typing import Any

from catsieve.analysis.base import Analysis, Binding, Pending, Run, Stored, Work
from catsieve.catalog.files import File
from catsieve.expression.tree import Expression
from catsieve.maps.columns import Maps, maps_in
from catsieve.maps.spec import MapsSection
from catsieve.storage.record import ByName, Record
from catsieve.storage.sky_map import MapForm, MapRecord


class MapAccount(Record):
    path: str  # absolute
    form: MapForm
    stored: MapRecord | None  # if an axis uses it


class MapsRecord(ByName[MapAccount]):
    pass


def _line(name: str, form: MapForm) -> str:
    pixels = str(form.sky).replace("NESTED", "RING") if form.is_ring else str(form.sky)
    return f"Map {name}: {pixels}" + (f", in {form.unit}" if form.unit else "")


class MapsWork(Work[MapsRecord]):
    uses_compiled_loops = True

    def __init__(self, section: MapsSection, binding: Binding) -> None:
        binder = binding.binder
        maps = Maps(section.root, getattr(binding.sections.get("selection"), "sky", None), {})
        maps.offer(binder, binding.columns)
        binder.tables["maps"] = maps
        for name in section.root:
            binder.scope.resolve(name)  # which raises what kept it from being defined
        self._sources = {name: map.source for name, map in maps.opened.items() if map.source}
        self._maps = list(maps.opened.values())

    @property
    def expressions(self) -> list[Expression | None]:
        return []

    @property
    def files(self) -> list[File]:
        return [source.file for source in self._sources.values()]

    def describe(self) -> list[str]:
        return [*(_line(map.name, map.form) for map in self._maps), *self._assumptions()]

    def _assumptions(self) -> list[str]:
        return [
            f'the map "{name}" states no frame, and was taken as ICRS. Write `{{file: FILE, '
            "frame: icrs}` to confirm that, or `frame: galactic`."
            for name, source in self._sources.items()
            if source.is_frame_assumed
        ]

    def start(self, run: Run) -> Pending[MapsRecord]:
        used = maps_in(run.expressions)
        of_axes = maps_in(run.axes)
        accounts = {}
        for map in self._maps:
            stored = None
            with run.engine.timed("Reading the maps"):
                if map in of_axes:
                    stored = map.prepare(run.staging, run.staging.result)
                elif map in used:
                    map.prepare(run.staging, run.staging.scratch)
            path = self._sources[map.name].file.path
            accounts[map.name] = MapAccount(path=path, form=map.form, stored=stored)
        run.warnings.extend(self._assumptions())
        return Pending([], lambda totals: MapsRecord(accounts))


class MapsAnalysis(Analysis[Any, MapsRecord]):
    name = "maps"
    section_type = MapsSection
    record_type = MapsRecord
    gives_columns = True

    def bind(self, section: MapsSection, binding: Binding) -> MapsWork:
        return MapsWork(section, binding)

    def summary(self, stored: Stored[Any, MapsRecord]) -> list[str]:
        return [
            _line(name, own.form) + (", stored with the result" if own.stored else "")
            for name, own in stored.record.root.items()
        ]
