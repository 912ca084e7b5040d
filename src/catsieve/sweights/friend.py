"""The weights as a ROOT tree, with an entry for each input row."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from catsieve.errors import missing_extra
from catsieve.expression.values import from_arrow
from catsieve.storage.folder import PathLike
from catsieve.storage.staging import replacing
from catsieve.sweights.stored import StoredFit

_BASKET_ROWS = 1 << 19


def write_friend(fit: StoredFit, path: PathLike, *, overwrite: bool) -> str:
    try:
        import uproot
    except ImportError as error:
        raise missing_extra("writing ROOT files", "root") from error
    target = Path(path).expanduser()
    columns = fit.section.columns
    with (
        replacing(target, overwrite=overwrite) as draft,
        uproot.recreate(draft, compression=None) as file,
    ):
        tree = file.mktree("sweights", dict.fromkeys(columns, "float64") | {"used": "bool"})
        for part in sorted(fit.weights_folder.glob("*.parquet")):
            with pq.ParquetFile(part, page_checksum_verification=True) as stored:
                for batch in stored.iter_batches(_BASKET_ROWS, columns=columns):
                    weights = {name: from_arrow(batch[name]).floats() for name in columns}
                    used = ~np.isnan(weights[columns[0]])
                    tree.extend(
                        {n: np.where(used, w, 0) for n, w in weights.items()} | {"used": used}
                    )
    return f'Wrote {target}. In ROOT: tree->AddFriend("sweights", "{target.name}").'
