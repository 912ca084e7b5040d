"""The errors that catsieve raises, and the phrases their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class CatsieveError(Exception):
    """The base of every error that catsieve raises on purpose."""

    exit_status = 1


class JobError(CatsieveError):
    """The job or the call is wrong."""

    exit_status = 2


class UnknownNameError(JobError, KeyError):
    """A result was asked for a name that it does not hold."""

    def __str__(self) -> str:
        return str(self.args[0])


class CoarseBinsError(Exception):
    """The rows did not bear out a V⁻¹ that came from bins. The run then sums it row by row."""


class OutputError(JobError):
    """The output folder cannot be used, whatever the catalog holds."""


class WrongGuessError(JobError):
    """A run went by a sample of a file, and the rest differs. It starts again without guessing."""


class DataError(CatsieveError):
    """A file cannot be read, or holds what the job cannot use."""


class FitError(CatsieveError):
    """The model cannot be fitted, or gives no weights."""


class InvariantError(FitError):
    """A result broke a rule that every result must keep. That is a fault of catsieve's."""

    def __str__(self) -> str:
        return f"{self.args[0]}. That is a fault in catsieve: please report it."


class RunError(CatsieveError):
    """The workers or the disk failed."""


def quoted(names: Iterable[object]) -> str:
    """Return `"a", "b" and "c"`."""
    words = [f'"{name}"' for name in names]
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 2 else words)


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid name, or else lists them."""
    names = list(valid)
    by_case = {candidate.casefold(): candidate for candidate in names}
    if close := get_close_matches(name.casefold(), by_case, n=1, cutoff=0.7):
        return f'Did you mean "{by_case[close[0]]}"?'
    if not names:
        return "There are none."
    more = f", and {len(names) - 20} more" if len(names) > 20 else ""
    return f"Choose from {quoted(names[:20])}{more}."


def missing_extra(purpose: str, extra: str) -> JobError:
    return JobError(f'{purpose} needs an extra. Install it with: pip install "catsieve[{extra}]"')
