"""Copies of a slow source's columns, so that a job of several passes reads it once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from catsieve.catalog.chunks import Chunk, Piece
from catsieve.catalog.files import reading
from catsieve.catalog.traffic import count_traffic
from catsieve.expression.tree import Expression, Rows
from catsieve.storage.staging import Staging, writing


@dataclass(frozen=True)
class Spool:
    columns: Sequence[str]  # all that any pass needs
    staging: Staging

    def batches(
        self, chunk: Chunk, columns: Sequence[str], cut: Expression | None
    ) -> Iterator[Rows]:
        for at, piece in enumerate(chunk.pieces):
            path = self.staging.attempt / f"spool-{chunk.index}-{at}.arrow"
            if not (piece.source.is_slow and columns and set(columns) <= set(self.columns)):
                yield from piece.batches(columns, cut)
            else:
                yield from self._replay(piece, path) if path.exists() else self._record(piece, path)

    def _record(self, piece: Piece, path: Path) -> Iterator[Rows]:
        draft = self.staging.draft()
        writer = None
        for rows in piece.batches(self.columns):
            batch = pa.record_batch(dict(rows.arrays))
            with writing(path):
                writer = writer or pa.ipc.new_stream(str(draft), batch.schema)
                writer.write_batch(batch)
            yield rows
        if writer:
            with writing(path):
                writer.close()
                self.staging.settle(draft, path)

    def _replay(self, piece: Piece, path: Path) -> Iterator[Rows]:
        row = piece.start
        with reading(str(path)), pa.OSFile(str(path)) as file:
            for batch in pa.ipc.open_stream(file):
                yield Rows(
                    dict(zip(batch.schema.names, batch.columns, strict=True)),
                    len(batch),
                    piece.label,
                    row,
                )
                row += len(batch)
            count_traffic(rows=row - piece.start, bytes=file.size())
