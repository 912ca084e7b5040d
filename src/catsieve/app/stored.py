"""A result's record, typed and in today's format."""

from functools import cached_property
from typing import Any

from catsieve.analysis.base import Analysis, R, S, Stored
from catsieve.app.analyses import ANALYSES
from catsieve.app.job import Job, job_type
from catsieve.app.migrations import migrated
from catsieve.app.record import ResultRecord, VariationRecord
from catsieve.errors import JobError
from catsieve.maps.analysis import MapAccount, MapsRecord
from catsieve.storage.folder import Folder
from catsieve.storage.record import (
    Definitions,
    FolderReader,
    MapOrigin,
)
from catsieve.storage.sky_map import SkyMap
from catsieve.storage.staging import variation_folder
from catsieve.sweights.analysis import SWeightsAnalysis

_AS_IN_THE_JOB = ("catsieve_format", "versions", "units", "join", "maps")  # for a variation
_OWN_FILES = ("footprint", "fields", "radius")  # the keys of `sky` that a function holds itself


class StoredResult:
    """A result's folder, with its record typed and in today's format."""

    def __init__(
        self, folder: Folder, content: dict[str, Any], job: "StoredResult | None" = None
    ) -> None:
        """Take the result of the whole `job` too, if this is a variation that has its maps."""
        self.path = folder.path
        self._folder = folder
        self._shares_maps_of = job
        self.content = migrated(content)
        self.record = folder.parse(ResultRecord, self.content)

    @cached_property
    def job(self) -> Job:
        return self._folder.parse(job_type(), self.record.job)

    @property
    def analyses(self) -> list[Analysis[Any, Any]]:
        """Those that ran, whether the job asked for them or not."""
        return [analysis for analysis in ANALYSES if self.content.get(analysis.name) is not None]

    def part(self, analysis: Analysis[S, R]) -> Stored[S, R]:
        ran = self.content.get(analysis.name) is not None
        section = self.job.sections.get(analysis.name, analysis.unasked if ran else None)
        if not isinstance(section, analysis.section_type):
            has_weights = SWeightsAnalysis.name in self.job.sections
            weights = " Its sWeights are Parquet files, in weights/." if has_weights else ""
            raise JobError(f"{self.path} has no `{analysis.name}` section.{weights}")
        record = self._folder.parse(analysis.record_type, self.content.get(analysis.name))
        varied = {
            name: own.part(analysis) if own else None
            for name, own in self.variations.items()
            if own is None or (analysis.name in own.job.sections and ran)
        }
        return Stored(
            section,
            record,
            self.path,
            self.record.inputs,
            self.definitions,
            self.part,
            varied,
            self.maps,
        )

    @cached_property
    def variations(self) -> "dict[str, StoredResult | None]":
        """None for one that failed."""
        return {
            name: None if own.failure else self._variation(name, own)
            for name, own in self.record.variations.items()
        }

    def _variation(self, name: str, record: VariationRecord) -> "StoredResult":
        content = {key: self.content.get(key) for key in _AS_IN_THE_JOB if key in self.content}
        content |= record.model_dump() | {
            "inputs": (record.inputs or self.record.inputs).model_dump()
        }
        folder = Folder(self.path / variation_folder(name))
        shares_maps = "maps" in record.job and "maps" not in record.model_dump()
        return StoredResult(folder, content, self if shares_maps else None)

    @cached_property
    def _map_accounts(self) -> dict[str, MapAccount]:
        accounts = self.content["maps"] if "maps" in self.record.job else {}
        return self._folder.parse(MapsRecord, accounts).root

    @cached_property
    def maps(self) -> dict[str, SkyMap]:
        """Those that were stored, by name."""
        read = FolderReader((self._shares_maps_of or self).path)
        accounts = self._map_accounts.items()
        return {name: SkyMap(own.stored, read) for name, own in accounts if own.stored}

    @cached_property
    def definitions(self) -> Definitions:
        job = self.job.to_json()
        joins = {}
        units = dict(self.record.units)
        for name, table in job.get("join", {}).items():
            units |= self.content["join"][name].get("units", {})
            # Before format 3 a record has only the paths as they were written.
            paths = self.content["join"][name].get("paths", table["catalog"])
            if isinstance(paths, list) and paths:
                joins[name] = table | {"catalog": paths}
        sky = job.get("selection", {}).get("sky")
        maps = {
            name: MapOrigin(
                section=job["maps"][name] | {"file": own.path},
                digest=own.stored.digest if own.stored else None,
            )
            for name, own in self._map_accounts.items()
        }
        return Definitions(
            maps=maps,
            candidates=self.job.candidates or [],
            columns=self.job.columns,
            join=joins,
            where=self.job.where,
            sky=sky and {key: value for key, value in sky.items() if key not in _OWN_FILES},
            units=units,
        )
