"""What is stored of a comparison."""

from catsieve.storage.record import ByName, Record


class Agreement(Record):
    """The comparison of one variable."""

    ks: float
    p_value: float
    rows: int
    reference_rows: int
    x: list[float]  # where the `cdfs` of the sample and of the reference are given
    cdfs: list[list[float]]
    squares: list[list[float]] | None = None  # Σw²/(Σw)² up to there, which format 1 lacks


class AgreementRecord(ByName[Agreement]):
    pass
