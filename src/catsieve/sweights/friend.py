"""The weights as a ROOT tree, with an entry for each input row."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from catsieve.errors import missing_extra
from catsieve.expression.values import from_arrow
from catsieve.storage.folder import PathLike
from catsieve.storage.parts import ORIGIN
from catsieve.storage.staging import replacing
from catsieve.sweights.stored import StoredFit

_BASKET_ROWS = 1 << 19
_ORIGIN = {"used": "bool", "source_file": "int32", "source_row": "int64"}


def _source_files(fit: StoredFit) -> list[str]:
    """Return the files that have rows, in the order of their weights."""
    names: dict[str, None] = {}
    for part in sorted(fit.weights_folder.glob("*.parquet")):
        labels = pq.read_table(part, columns=["source_file"])["source_file"].unique()
        names |= dict.fromkeys(labels.to_pylist())
    return list(names)


def write_friend(fit: StoredFit, path: PathLike, *, overwrite: bool) -> str:
    try:
        import uproot
    except ImportError as error:
        raise missing_extra("writing ROOT files", "root") from error
    target = Path(path).expanduser()
    columns = fit.section.columns
    files = _source_files(fit)
    numbers = {name: number for number, name in enumerate(files)}
    with (
        replacing(target, overwrite=overwrite) as draft,
        uproot.recreate(draft, compression=None) as file,
    ):
        tree = file.mktree("sweights", dict.fromkeys(columns, "float64") | _ORIGIN)
        file["files"] = "\n".join(files)
        for part in sorted(fit.weights_folder.glob("*.parquet")):
            with pq.ParquetFile(part, page_checksum_verification=True) as stored:
                for batch in stored.iter_batches(_BASKET_ROWS, columns=[*columns, *ORIGIN]):
                    weights = {name: from_arrow(batch[name]).floats() for name in columns}
                    used = ~np.isnan(weights[columns[0]])
                    labels = batch["source_file"].dictionary_encode()
                    places = np.array(
                        [numbers[label] for label in labels.dictionary.to_pylist()], np.int32
                    )
                    origin = {
                        "used": used,
                        "source_file": places[labels.indices.to_numpy()],
                        "source_row": batch["source_row"].to_numpy(),
                    }
                    tree.extend({n: np.where(used, w, 0) for n, w in weights.items()} | origin)
    advice = f'Wrote {target}. In ROOT: tree->AddFriend("sweights", "{target.name}").'
    if files != sorted(files):
        advice += (
            ' Add the chain\'s files one by one, in the order that its string "files" lists: '
            "with a wildcard, ROOT would sort them otherwise, and pair the weights wrongly."
        )
    return advice
