"""Every format gives the same cube for the same values."""

import gzip
import lzma
import sys
import zipfile
from itertools import pairwise

import astropy.units as u
import awkward as ak
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from helpers import COIN, PEAK, RVS, RVS_AXES, masses, stored_bytes, write
from hypothesis import given, settings
from hypothesis import strategies as st

import catsieve
from catsieve import DataError, JobError
from catsieve.catalog import chunks
from catsieve.catalog.formats import fits as fits_reader
from catsieve.catalog.formats import root as root_reader
from catsieve.demo.stars import stars


def frame(count=400):
    rows = stars(count, 7).to_pandas()
    rows.loc[:84, "phot_g_mean_mag"] = np.float32(np.arange(30, 200, 2) / 10)
    rows["kind"] = np.resize(["dwarf", "giant", "a, b"], count)
    rows["flag"] = np.arange(count) % 3 == 0
    return rows


def as_astropy(rows):
    return Table.from_pandas(rows.astype({"kind": object}), units={"ra": u.deg, "dec": u.deg})


def widened(rows):
    """Plain text has no float32, so give it the very same numbers."""
    return rows.astype(dict.fromkeys(rows.select_dtypes("float32"), float))


def to_root(rows, path, make):
    columns = {
        name: ak.from_iter(v.tolist()) if name == "kind" else v.to_numpy()
        for name, v in rows.items()
    }
    with uproot.recreate(path) as file:
        getattr(file, make)("events", columns)


WRITERS = {
    "parquet": lambda rows, path: rows.to_parquet(path, index=False),
    "masks.parquet": lambda rows, path: as_astropy(rows).write(path, format="parquet"),
    "fits": lambda rows, path: as_astropy(rows).write(path),
    "fits.gz": lambda rows, path: as_astropy(rows).write(path),
    "vot": lambda rows, path: as_astropy(rows).write(path, format="votable"),
    "binary.vot": lambda rows, path: as_astropy(rows).write(
        path, format="votable", tabledata_format="binary2"
    ),
    "ecsv": lambda rows, path: as_astropy(rows).write(path),
    "masks.ecsv": lambda rows, path: as_astropy(rows).write(path, serialize_method="data_mask"),
    "root": lambda rows, path: to_root(rows, path, "mktree"),
    "rntuple.root": lambda rows, path: to_root(rows, path, "mkrntuple"),
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "csv.bz2": lambda rows, path: rows.to_csv(path, index=False),
    "tsv": lambda rows, path: rows.to_csv(path, index=False, sep="\t", na_rep="NaN"),
}
JOB = RVS | {
    "where": "NOT flag OR source_id % 2 = 0",
    "selection": RVS["selection"] | {"axes": RVS_AXES | {"kind": {"values": ["giant", "a, b"]}}},
}


@pytest.mark.parametrize("suffix", WRITERS)
@settings(max_examples=3)
@given(cuts=st.sets(st.integers(1, 399), max_size=3), order=st.randoms(use_true_random=False))
def test_the_same_cube_from_any_format_split_and_order(run, tmp_path_factory, suffix, cuts, order):
    rows = widened(frame()) if suffix.startswith(("csv", "tsv")) else frame()
    folder = tmp_path_factory.mktemp("in")
    paths = []
    for start, stop in pairwise([0, *sorted(cuts), 400]):
        paths.append(folder / f"{start}.{suffix}")
        WRITERS[suffix](rows[start:stop], paths[-1])
    order.shuffle(paths)
    found, expected = run(paths, **JOB), run(write(folder / "plain", rows), **JOB)
    assert found.selection["rvs"].rows == expected.selection["rvs"].rows
    assert stored_bytes(found) == stored_bytes(expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: rows.set_index("source_id"),
        lambda rows: rows.astype({"source_id": "Int64", "radial_velocity": "Float32"}).assign(
            junk=object()
        ),
        pa.table,
        as_astropy,
        lambda rows: QTable(as_astropy(rows)),
        lambda rows: dd.from_pandas(rows, npartitions=3).query("source_id >= 0"),
        lambda rows: {name: column.to_numpy() for name, column in rows.items()},
    ],
    ids=["pandas", "nullable", "arrow", "astropy", "quantities", "dask", "dict"],
)
def test_tables_in_memory(run, tmp_path, make):
    expected = run(write(tmp_path / "in", frame()), **JOB)
    found = catsieve.run(JOB, catalog=make(frame()), output=tmp_path / "out", workers=0)
    assert stored_bytes(found) == stored_bytes(expected)
    with pytest.raises(JobError, match="--overwrite"):  # nothing shows that it is unchanged
        catsieve.run(JOB, catalog=make(frame()), output=tmp_path / "out", workers=0)


def test_a_dask_dataframe_on_workers_keeps_its_order(tmp_path):
    rows = pd.DataFrame(masses(1)).assign(number=range(10_000))
    job = {"sweights": PEAK | {"keep": ["number"]}, "output": tmp_path / "out"}
    result = catsieve.run(job, catalog=dd.from_pandas(rows, npartitions=12), workers=1)
    assert pq.read_table(result.sweights.path)["number"].to_pylist() == list(range(10_000))


REAL = {
    "gaia_cone": (2390, 181),
    "gaia_bright": (482_176, None),
    "gaia_hats": (36_663, None),
    "gaia_hats/**/*.parquet": (36_663, None),
    "gaia_hats/gaia_g75/dataset": (36_663, None),
    "gaia_density": (12 * 4**6, None),
    "gaia_exports/gdr3_sm.fits": (1000, 24),
    "gaia_exports/gdr2_sm.vot": (100, None),
    "gaia_exports/*-result.ecsv": (5, 0),
    "gaia_exports/*-result.vot": (2, None),
    "gaia_exports/gaia.csv.gz": (5, None),
    "gaia_exports/field.csv": (8683, None),
    "gaia_exports/gaia-hrd.csv": (12_366, None),
    "gaia_exports/desi_healpix": (125, None),
    "hats_layouts": (5 * 131, None),
    "hats_layouts/small_sky_healpix13": (131, None),
    "hats_layouts/small_sky_npix_alt_suffix": (131, None),
    "hats_layouts/small_sky_npix_as_dir": (131, None),
    "hats_layouts/small_sky_order1_collection": (131, None),
    "hats_layouts/small_sky_order1_nested_sources": (131, None),
    "cms/dimuon.parquet": (100_000, None),
    "cms/peakdata6.csv": (4106, None),
    "cms/Zmumu_Run2011A.csv": (10_583, None),
    "cms/uproot-Zmumu.root": (2304, None),
    "cms/uproot-Zmumu.root:events": (2304, None),
}


@pytest.mark.parametrize("name", REAL)
def test_real_catalogs_give_their_row_counts(run, data, name):
    rows, velocities = REAL[name]
    condition = True if velocities is None else "radial_velocity IS NOT NULL"
    totals = run(data / name, selection={"subsamples": {"s": condition}}).record["selection"][
        "totals"
    ]
    assert totals == {"n": rows, "k_s": rows if velocities is None else velocities}


@pytest.mark.parametrize(
    ("name", "order", "source"),
    [
        ("gaia_hats", 9, "_healpix_29"),
        ("hats_layouts/small_sky_healpix13", 13, "healpix13"),
        ("hats_layouts/small_sky_healpix13", 14, "positions"),
    ],
)
def test_hats_pixels_come_from_its_index_where_that_is_fine_enough(run, data, name, order, source):
    indexed = run(data / name, selection={"sky": {"order": order}, **COIN})
    placed = run(data / name, selection={"sky": {"order": order, "ra": "ra"}, **COIN})
    assert source in indexed.record["selection"]["pixels_from"]
    assert stored_bytes(indexed) == stored_bytes(placed)


@pytest.mark.parametrize("suffix", ["fits", "ecsv", "vot", "parquet"])
def test_positions_in_radians_are_converted(run, tmp_path, suffix):
    rows, selection = frame(), {"sky": {"order": 7}, **COIN}
    table = QTable({name: (rows[name].to_numpy() * u.deg).to(u.rad) for name in ("ra", "dec")})
    table.write(path := tmp_path / f"t.{suffix}", format="votable" if suffix == "vot" else None)
    expected = stored_bytes(run(write(tmp_path / "deg", rows), selection=selection))
    assert stored_bytes(run(path, selection=selection)) == expected
    assert stored_bytes(run(path, columns={"ra": "degrees(ra)"}, selection=selection)) == expected
    copy = catsieve.convert(path, tmp_path / "copy", workers=0).path
    assert stored_bytes(run(copy, selection=selection)) == expected
    held = catsieve.run({"selection": selection}, catalog=table, output=tmp_path / "o", workers=0)
    assert stored_bytes(held) == expected
    with pytest.raises(JobError, match="degrees"):
        run(path, columns={"ra": "ra + 0.1"}, selection=selection)
    with pytest.raises(JobError, match="no unit"):
        run([path, tmp_path / "deg"], selection=selection)


def test_units_must_agree_between_files(run, tmp_path):
    for name, unit in (("a", u.GeV), ("b", u.MeV)):
        QTable({"m": [1.0] * unit}).write(tmp_path / f"{name}.fits")
    with pytest.raises(DataError, match=r"GeV in .*a\.fits, but in MeV in .*b\.fits"):
        run(tmp_path, selection={"subsamples": {"heavy": "m > 2"}})


def copy_of(source, folder):
    return pq.read_table(catsieve.convert(source, folder / "copy", workers=0).path).to_pydict()


def test_fits_nulls_offsets_and_arrays(tmp_path):
    columns = [
        fits.Column("count", "J", null=-99, array=[1, -99]),
        fits.Column("big", "K", bzero=2**63, array=np.array([2**64 - 1, 1], np.uint64)),
        fits.Column("short", "I", bzero=2**15, array=np.array([65535, 0], np.uint16)),
        fits.Column("name", "4A", array=["ab", ""]),
        fits.Column("pair", "2E", array=[[1, 2], [3, 4]]),
        fits.Column("ragged", "PJ()", array=np.array([[1], [2, 3]], object)),
        fits.Column("phase", "C", array=[1j, 2j]),
        fits.Column("bits", "3X", array=[[True, False, True], [False, True, False]]),
        fits.Column("flag", "L", array=[True, True]),
    ]
    unit = fits.BinTableHDU.from_columns(columns)
    unit.writeto(path := tmp_path / "t.fits")
    raw = bytearray(path.read_bytes())
    raw[2 * 2880 + 2 * unit.header["NAXIS1"] - 1] = 0  # FITS' null for a logical
    path.write_bytes(raw)
    assert copy_of(path, tmp_path) == {
        "count": [1, None],
        "big": [2**64 - 1, 1],
        "short": [65535, 0],
        "name": ["ab", None],
        "pair": [[1, 2], [3, 4]],
        "ragged": [[1], [2, 3]],
        "bits": [[True, False, True], [False, True, False]],
        "flag": [True, None],
    }
    assert '"phase" cannot be read' in str(catsieve.convert(path, tmp_path / "copy"))


def test_blanks_in_an_ascii_fits_table_are_missing(tmp_path):
    columns = [
        fits.Column("v", "F6.2", array=[1.5, 77.25]),
        fits.Column("n", "I4", array=[9876, 0]),
    ]
    fits.TableHDU.from_columns(columns).writeto(path := tmp_path / "t.fits")
    path.write_bytes(path.read_bytes().replace(b"77.25", b"     ").replace(b"9876", b"    "))
    assert copy_of(path, tmp_path) == {"v": [1.5, None], "n": [None, 0]}


@pytest.mark.parametrize("suffix", ["fits", "root", "rntuple.root"])
def test_a_large_file_is_split(run, tmp_path, monkeypatch, suffix):
    WRITERS[suffix](frame(), path := tmp_path / f"t.{suffix}")
    whole = run(path, **JOB)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 100)
    monkeypatch.setattr(fits_reader, "_CUT_BYTES", 2_000)
    monkeypatch.setattr(root_reader, "_STEP", 70)
    assert len(catsieve.check(JOB, catalog=path).catalog.chunks) > 3
    assert stored_bytes(run(path, **JOB)) == stored_bytes(whole)


@pytest.mark.parametrize("suffix", ["parquet", "fits", "fits.gz", "vot", "root", "csv.bz2"])
def test_a_truncated_file_fails_by_name(run, tmp_path, suffix):
    WRITERS[suffix](frame(), path := tmp_path / f"t.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(DataError, match=path.name):
        run(path, **JOB)


def test_one_of_several_tables_must_be_named(run, tmp_path):
    with uproot.recreate(tmp_path / "t.root") as file:
        file.mktree("a", {"x": np.arange(2)})
        file.mktree("folder/b", {"x": np.arange(3), "jets": ak.Array([[1.0], [], [2.0, 3.0]])})
    units = [
        fits.table_to_hdu(Table({"x": range(n)}, meta={"EXTNAME": e}))
        for e, n in (("A", 2), ("B", 3))
    ]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(tmp_path / "t.fits")
    for name, table in (("t.root", "folder/b"), ("t.fits", "b")):
        with pytest.raises(JobError, match="holds 2 tables"):
            run(tmp_path / name, selection=COIN)
        assert run(f"{tmp_path / name}:{table}", selection=COIN).selection["all"].rows["read"] == 3
    with pytest.raises(JobError, match=r'a list in each row.*t\.root.*"jets"'):
        run(f"{tmp_path}/*.root:folder/b", selection={"subsamples": {"s": "jets > 1"}})


def test_masked_integers_stay_integers(tmp_path):
    table = Table({"id": MaskedColumn([2**62 + 1, 5], mask=[False, True])})
    for suffix in ("fits", "ecsv", "parquet"):
        table.write(path := tmp_path / f"t.{suffix}")
        assert copy_of(path, tmp_path / suffix) == {"id": [2**62 + 1, None]}


def test_compressions(tmp_path):
    text = b"a,b\n1,2\n"
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text))
    (tmp_path / "t.CSV.XZ").write_bytes(lzma.compress(text))
    (tmp_path / "t.csv.zst").write_bytes(pa.compress(text, "zstd", asbytes=True))
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("t.csv", text)
    assert copy_of(f"{tmp_path}/t.*", tmp_path) == {"a": [1] * 4, "b": [2] * 4}


@pytest.mark.parametrize(("package", "path", "extra"), [("uproot", "t.root", "root")])
def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch, package, path, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "catsieve.catalog.formats.root")
    (tmp_path / path).write_text("root")
    with pytest.raises(JobError, match=rf'pip install "catsieve\[{extra}\]"'):
        catsieve.check({"selection": COIN}, catalog=tmp_path / path)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_masked_unsigned_fits_columns(tmp_path, dtype):
    Table({"u": MaskedColumn(np.array([1, 2, 200], dtype), mask=[False, True, False])}).write(
        tmp_path / "t.fits"
    )
    assert copy_of(tmp_path / "t.fits", tmp_path) == {"u": [1, None, 200]}


@pytest.mark.parametrize(("null", "expected"), [(-32768, [None, 5, 65535]), (32767, [0, 5, None])])
def test_unsigned_fits_nulls_as_the_standard_has_them(tmp_path, null, expected):
    column = fits.Column("u", "I", null=null, bzero=2**15, array=np.array([0, 5, 65535], np.uint16))
    fits.BinTableHDU.from_columns([column]).writeto(tmp_path / "t.fits")
    assert copy_of(tmp_path / "t.fits", tmp_path) == {"u": expected}


def test_blank_text_is_missing_in_memory_as_in_the_file(tmp_path):
    table, job = (
        Table({"var": ["V", "", ""]}),
        {"selection": {"subsamples": {"s": "var IS NOT NULL"}}},
    )
    table.write(tmp_path / "t.fits")
    for source in (table, tmp_path / "t.fits"):
        result = catsieve.run(job, catalog=source, output=tmp_path / "o", overwrite=True, workers=0)
        assert result.record["selection"]["totals"]["k_s"] == 1
