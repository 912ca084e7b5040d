"""The `maps` section as an analysis. It runs early, since the others use its columns."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from catsieve.analysis.base import Analysis, Binding, Pending, Run, Stored, Work
from catsieve.catalog.files import File
from catsieve.engine.reduction import Totals
from catsieve.expression.tree import Expression
from catsieve.maps.columns import Map, Maps, maps_in
from catsieve.maps.spec import MapsSection
from catsieve.storage.record import ByName, Record
from catsieve.storage.sky_map import MapForm, MapRecord

_AT_ONCE = 2  # maps


class MapAccount(Record):
    path: str  # absolute
    form: MapForm
    stored: MapRecord | None  # if a function's axes or `where` use it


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
        lasting = maps_in(run.lasting)
        used = [map for map in maps_in(run.expressions) if map in self._maps]

        def prepare(map: Map) -> MapRecord:
            root = run.staging.result if map in lasting else run.staging.scratch
            return map.prepare(run.staging, root)

        with run.engine.timed("Reading the maps"), ThreadPoolExecutor(_AT_ONCE) as pool:
            records = dict(zip(used, pool.map(prepare, used), strict=True))
        accounts = {
            map.name: MapAccount(
                path=self._sources[map.name].file.path,
                form=map.form,
                stored=records[map] if map in lasting else None,
            )
            for map in self._maps
        }
        run.warnings.extend(self._assumptions())
        # The disk takes the stored maps while the catalog is read.
        stored = sorted(run.staging.result.glob("maps/*/*"))
        flusher = ThreadPoolExecutor(1)
        flushed = flusher.submit(run.staging.secure, stored)
        flusher.shutdown(wait=False)

        def finish(totals: Totals) -> MapsRecord:
            flushed.result()
            return MapsRecord(accounts)

        return Pending([], finish)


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
