"""Parquet as it is found."""

import os
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import COIN, write

import catsieve
from catsieve import DataError, JobError
from catsieve.storage import parts


@pytest.fixture
def count(run):
    def count(source, condition=True):
        totals = run(source, selection={"subsamples": {"s": condition}}).record["selection"][
            "totals"
        ]
        return totals["k_s"], totals["n"]

    return count


def test_each_file_counts_once_and_side_files_not_at_all(count, tmp_path):
    folder = write(tmp_path / "cat [old]", {"x": range(10)}, [4])
    write(folder / "_temporary" / "0", {"x": [1]})
    write(folder / "empty", {"x": pa.nulls(0), "other": pa.nulls(0)})
    for name in ("_metadata", "_SUCCESS", ".part.0.parquet.crc", "README", "notes.txt", "~$a.csv"):
        (folder / name).write_text("not data")
    (folder / "link.parquet").symlink_to("part.0.parquet")
    os.link(folder / "part.1.parquet", folder / "hard.parquet")
    (folder / "loop").symlink_to(folder)
    shutil.copy(folder / "part.0.parquet", folder / "000000_0")
    for source in (folder, f"{folder}/*", [folder, f"{folder}/*.parquet", folder / "link.parquet"]):
        assert count(source) == (14, 14)
    assert count(f"{folder}/**/*.parquet") == (10, 10)


@pytest.mark.parametrize("pattern", ["", "/*.parquet", "/*"])
def test_a_dangling_link_or_a_file_of_no_bytes_fails_by_name(count, tmp_path, pattern):
    write(tmp_path, {"x": [1]})
    (tmp_path / "gone.parquet").symlink_to("nowhere")
    with pytest.raises(DataError, match=r"gone\.parquet"):
        count(f"{tmp_path}{pattern}")
    (tmp_path / "nowhere").touch()
    with pytest.raises(DataError, match=r"gone\.parquet.*no bytes"):
        count(f"{tmp_path}{pattern}")


def test_a_folder_of_mixed_formats_is_refused(count, tmp_path):
    (write(tmp_path, {"x": [1]}) / "copy.csv").write_text("x\n1\n")
    with pytest.raises(JobError, match="mixes formats"):
        count(tmp_path)
    assert count([f"{tmp_path}/*.csv", f"{tmp_path}/*.parquet"]) == (2, 2)


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.parquet"])
def test_results_inside_the_catalog_are_not_read(tmp_path, pattern):
    job = {"catalog": f"{write(tmp_path, {'x': [1, 2]})}{pattern}", "selection": COIN}
    for name in ("a", "b", "a"):
        result = catsieve.run(job, output=tmp_path / name, workers=0, overwrite=True)
        assert result.selection["all"].rows["read"] == 2
    with pytest.raises(JobError, match="would become part"):
        catsieve.convert(tmp_path, tmp_path / "copy")


def test_hive_keys(count, tmp_path):
    folders = [
        "field=007/year=2020",
        "field=7/year=9",
        "field=a%2Fb/year=__HIVE_DEFAULT_PARTITION__",
    ]
    for rows, folder in zip((1, 2, 4), folders, strict=True):
        write(tmp_path / "x=5" / folder, {"x": [1] * rows})
    (tmp_path / "x=5" / folders[0] / "part.0.parquet").rename(
        tmp_path / "x=5" / folders[0] / "year=1.parquet"
    )
    for condition, rows in {
        "field = '007'": 1,
        "field = 'a/b'": 4,
        "year < 100": 2,
        "year IS NULL": 4,
        "x = 1": 7,
    }.items():
        assert count(tmp_path, condition) == (rows, 7)
    assert count(f"{tmp_path}/*/field=007/*/*.parquet", "field = '007' AND year = 2020") == (1, 1)


def test_types_and_case_may_drift(count, tmp_path):
    forms = [
        {"x": pa.array([3.4, -1], pa.float32())},
        {"X": [3.4, 3.4000000001]},
        {"x": pa.array([3, None], pa.int8())},
        {"x": pa.array([Decimal("3.40"), None], pa.decimal128(5, 2))},
        {"x": pa.nulls(2)},
    ]
    paths = [write(tmp_path / str(index), form) for index, form in enumerate(forms)]
    assert count(paths, "x = 3.4") == count(paths[::-1], "x = 3.4") == (3, 10)


@pytest.mark.parametrize(
    ("other", "error"),
    [({"y": [1]}, DataError), ({"x": ["1"]}, JobError), ({"x": [[1]]}, JobError)],
)
def test_a_column_that_one_file_cannot_give_is_named_with_the_file(count, tmp_path, other, error):
    paths = [write(tmp_path / "good", {"x": [1]}), write(tmp_path / "bad", other)]
    for order in (paths, paths[::-1]):
        with pytest.raises(error, match=r'bad/part\.0\.parquet.*"x"'):
            count(order, "x > 0")


def test_structs_bytes_and_whole_decimals(count, tmp_path):
    columns = {
        "a": [{"b": {"c": 1}, "d": [1]}, {"b": None, "d": []}, None],
        "name": pa.array([b"ab", None, b"cd"], pa.binary(2)),
        "id": pa.array([Decimal(2**62 + 1), Decimal(2**62), None], pa.decimal128(20, 0)),
    }
    write(tmp_path, columns)
    for condition in ("a.b.c IS NOT NULL", '"a.b.c" = 1', "name = 'ab'", f"id = {2**62 + 1}"):
        assert count(tmp_path, condition) == (1, 3)


def test_convert_writes_checksums_and_they_are_verified(count, tmp_path):
    write(tmp_path / "in", {"x": np.random.default_rng(0).random(5_000)})
    (part,) = catsieve.convert(tmp_path / "in", tmp_path / "copy", workers=0).path.glob("*.parquet")
    raw = bytearray(part.read_bytes())
    raw[20_000] ^= 1
    part.write_bytes(raw)
    with pytest.raises(DataError, match=f"{part.name}.*CRC"):
        count(part.parent, "x > 0")


def test_convert_splits_a_large_file_and_keeps_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_GROUP_BYTES", 1)
    monkeypatch.setattr(parts, "_FILE_BYTES", 1_000_000)
    write(tmp_path / "in", {"x": np.arange(300_000), "y": np.zeros(300_000)})
    copy = catsieve.convert(tmp_path / "in", tmp_path / "copy", keep=["x"], workers=0)
    assert len(copy.files) == 3
    assert pq.read_table(copy.path).to_pydict() == {"x": list(range(300_000))}
    assert not catsieve.convert(tmp_path / "in", tmp_path / "copy", keep=["x"]).computed


def hats(folder, nrows=3):
    write(folder / "dataset" / "Norder=0" / "Dir=0" / "Npix=4", {"a": [1.0] * 3, "d": [2.0] * 3})
    (folder / "partition_info.csv").write_text("Norder,Npix\n0,4\n")
    (folder / "hats.properties").write_text(
        f"hats_nrows={nrows}\nhats_col_ra=a\nhats_col_dec=d\nhats_npix_suffix=/\n"
    )
    return folder


def test_hats_names_its_positions_and_must_be_whole(run, count, tmp_path):
    result = run(hats(tmp_path / "good"), selection={"sky": {"order": 0}, **COIN})
    assert result.selection["all"].table()[["healpix", "n"]].to_numpy().tolist() == [[4, 3]]
    with pytest.raises(DataError, match="hats_nrows"):
        count(hats(tmp_path / "short", nrows=4))
    (tmp_path / "good" / "partition_info.csv").write_text("Norder,Npix\n0,4\n0,5\n")
    with pytest.raises(DataError, match="Npix=5"):
        count(tmp_path / "good")


def test_what_would_count_twice_is_refused(count, tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    with pytest.raises(JobError, match="would become part"):
        catsieve.convert(f"{tmp_path}/*", tmp_path / "copy")
    (tmp_path / "a.csv.gz").write_bytes(pa.compress(b"x\n1\n", "gzip", asbytes=True))
    with pytest.raises(JobError, match="count twice"):
        count(tmp_path)


def test_a_stated_format_takes_in_its_vaguer_suffixes(run, tmp_path):
    for name in ("a.csv", "b.txt"):
        (tmp_path / name).write_text("x\n1\n")
    assert run(tmp_path, read={"format": "csv"}, selection=COIN).subsample().rows["read"] == 2
