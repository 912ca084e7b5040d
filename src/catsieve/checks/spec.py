"""The `agreement` and `independence` sections of a job."""

from typing import Annotated

from pydantic import Field

from catsieve.spec.base import Section, Sql, Texts
from catsieve.spec.read import ReadSection

Variables = Annotated[Texts, Field(min_length=1)]


class ReferenceSection(Section):
    catalog: Texts = ()  # the job's own, if none is given
    read: ReadSection | None = None
    where: Sql | None = None
    weight: Sql | None = None


class AgreementSection(Section):
    variables: Variables
    weight: Sql | None = None
    reference: ReferenceSection


class IndependenceSection(Section):
    variables: Variables
    observable: Sql | None = None
