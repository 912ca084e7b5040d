"""The `maps` section of a job."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, RootModel

from catsieve.selection.spec import Frame
from catsieve.spec.base import Name, Section, lowered


class MapFileSection(Section):
    file: str
    column: str | None = None
    ordering: Annotated[Literal["ring", "nested"], BeforeValidator(lowered)] | None = None
    frame: Frame | None = None


def _as_section(given: Any) -> Any:
    return {"file": given} if isinstance(given, str) else given


_Map = Annotated[MapFileSection, BeforeValidator(_as_section, str | MapFileSection)]


class MapsSection(RootModel[dict[Name, _Map]]):
    model_config = ConfigDict(frozen=True, defer_build=True)
