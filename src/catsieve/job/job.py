"""The whole job."""

import math
from typing import Any

from pydantic import Field

from catsieve.job.base import Section, Sql, Texts, problem
from catsieve.job.checks import AgreementSection, IndependenceSection
from catsieve.job.component import is_function
from catsieve.job.read import ReadSection
from catsieve.job.selection import SelectionSection
from catsieve.job.sweights import SWeightsSection


class Job(Section):
    catalog: Texts = ()
    read: ReadSection | None = None
    columns: dict[str, Sql] = Field(default_factory=dict)
    where: Sql | None = None
    sweights: SWeightsSection | None = None
    selection: SelectionSection | None = None
    agreement: AgreementSection | None = None
    independence: IndependenceSection | None = None
    output: str | None = None

    def check(self) -> None:
        if not (self.selection or self.sweights or self.agreement or self.independence):
            raise problem("a job needs `selection`, `sweights`, `agreement` or `independence`.")
        if self.independence and not (self.independence.observable or self.sweights):
            raise problem("needs `observable`, since there is no `sweights`.", "independence")

    def to_json(self) -> dict[str, Any]:
        """Return the job as strict JSON, which reads back as the same job."""
        return _strict(self.model_dump(exclude_none=True))


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_strict(item) for item in value]
    if is_function(value):
        return "function"  # whose points the result holds
    return str(value) if isinstance(value, float) and math.isinf(value) else value
