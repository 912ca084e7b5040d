"""Files from archives, and the oddities of public bug reports, each with its right answer."""

import gzip
import shutil
import tracemalloc

import astropy.units as u
import awkward
import duckdb
import h5py
import healpy
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import uproot
import yaml
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from helpers import write

import catsieve
from catsieve.starter.inspect import inspect
from catsieve.starter.jobs import starter


@pytest.fixture
def count(run):
    """Return n and k of a condition."""

    def count(source, condition="TRUE", **job):
        result = run(source, selection={"subsamples": {"s": condition}, "prior": "uniform"}, **job)
        return tuple(result.subsample().table()[["n", "k"]].iloc[0])

    return count


@pytest.fixture
def pixels(run):
    def pixels(source, order, **sky):
        selection = {
            "sky": {"order": order, **sky},
            "subsamples": {"s": "TRUE"},
            "prior": "uniform",
        }
        return set(run(source, selection=selection).subsample().table()["healpix"])

    return pixels


@pytest.mark.parametrize(
    ("name", "condition", "expected"),
    [
        ("archives/cds2.dat", "TRUE", (215, 215)),
        ("archives/vizier_ftp/table1.dat", "Bmag > 0", (15, 15)),
        ("archives/sextractor2.dat", "NUMBER > 3", (5, 2)),
        ("archives/most_full_results.tbl", "TRUE", (12, 12)),
        ("archives/gaia-small-colfits-plus.fits", "source_id > 0", (26, 26)),
        ("archives/APOGEE-allStar-v603-Hipparcos.fits.gz", "FPARAM[0] > 4500", (3244, 2874)),
        ("archives/nanoAOD_2015_CMS_Open_Data_ttbar.root", "Muon_pt[0] > 20", (200, 37)),
        ("archives/nanoAOD_2015_CMS_Open_Data_ttbar.root", "length(Muon_pt) > 0", (200, 40)),
        ("archives/uproot-issue-250.root:B4", "TRUE", (1000, 1000)),
        ("odd/delta", "x > 3", (2, 2)),
        ("odd/delta/*.parquet", "x > 3", (2, 2)),
        ("odd/spark", "TRUE", (6, 6)),
        ("odd/two_files_joined.csv", "rv IS NOT NULL", (4, 1)),
        ("odd/commented_rows.csv", "rv IS NOT NULL", (2, 1)),
        ("odd/commented_names.csv", "ra > 11", (3, 2)),
        ("odd/aligned.dat", "dec < 0", (3, 1)),
        ("odd/ditto_marks.tsv", "x > 2", (5, 3)),
        ("odd/two_tables.tsv:stars", "type = 'V'", (2, 2)),
        ("odd/two_tables.tsv:notes", "note = 'x'", (1, 1)),
        ("odd/null_with_offset.fits", "t IS NULL", (3, 1)),
        ("odd/gzipped.fits", "x IN (0, 1, 2, 3)", (4, 4)),
        ("odd/columns.hdf5", "mag IS NOT NULL", (3, 2)),
        ("odd/uuid_and_decimal.parquet", "id IS NOT NULL AND u > 0", (9, 9)),
    ],
)
def test_the_right_answer(count, data, name, condition, expected):
    assert count(data / name, condition) == expected


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("one_odd_cell.csv", 'holds "-".*missing'),
        ("two_tables.tsv", "holds 2 tables"),
        ("broke_off.vot", "query failed .connection lost"),
    ],
)
def test_what_is_ambiguous_is_refused(count, data, name, words):
    with pytest.raises(catsieve.CatsieveError, match=words):
        count(data / "odd" / name, "rv IS NOT NULL")


@pytest.mark.parametrize("odd", ["-", "?", "#VALUE!", "<0.3", "bad"])
def test_an_odd_cell_is_settled_by_a_setting(count, tmp_path, odd):
    (path := tmp_path / "a.csv").write_text(f"id,rv\n1,5.1\n2,NA\n3,{odd}\n")
    with pytest.raises(catsieve.JobError, match="unclear which are missing"):
        count(path, "rv IS NOT NULL")
    assert count(path, "rv IS NOT NULL", read={"missing": [odd]}) == (3, 1)
    assert count(path, "rv IS NOT NULL", read={"text": ["rv"]}) == (3, 3)


def test_rows_that_start_with_a_hash(count, tmp_path):
    (path := tmp_path / "a.csv").write_text("name,x\nVega,1\n#1,2\n")
    with pytest.raises(catsieve.DataError, match="comments or text"):
        count(path)
    assert [count(path, read={"comments": flag})[0] for flag in (True, False)] == [1, 2]
    path.write_text("rv,x\n5,1\n#N/A,2\n")
    assert count(path, "rv IS NULL") == (2, 1)
    Table({"x": [1, 2], "y": [3, 4]}).write(path := tmp_path / "b.ecsv")
    path.write_text(path.read_text() + "#5 6\n" + path.read_text())
    assert count(path, "y = 3") == (4, 2)


def test_ids_with_leading_zeros(run, data):
    path = data / "odd" / "padded_ids.csv"
    listed = {"ids": str(path), "column": "name"}
    with pytest.raises(catsieve.JobError, match="leading zeros"):
        run({"name": [7]}, selection={"subsamples": {"s": listed}})
    as_text = {"subsamples": {"s": listed | {"read": {"text": ["name"]}}}}
    assert (
        run({"name": ["07", "7", "0007"]}, selection=as_text).subsample().table()["k"].item() == 2
    )


def test_one_long_text_costs_its_own_length(count, data):
    count(data / "odd" / "gzipped.fits")  # so that the imports are done
    tracemalloc.start()
    count(data / "odd" / "one_long_text.parquet", "note IS NOT NULL AND coalesce(note, 'a') <> 'b'")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6


@pytest.mark.parametrize(
    ("name", "order", "expected"),
    [
        ("sexagesimal.csv", 8, {386969, 287738}),
        ("b1950.vot", 8, {386966}),
        ("b1950.fits", 8, {386966}),
        ("voparquet_radians.parquet", 3, {93}),
    ],
)
def test_positions_mean_what_the_file_says(pixels, data, tmp_path, name, order, expected):
    assert pixels(data / "odd" / name, order) == expected
    assert (
        pixels(catsieve.convert(data / "odd" / name, tmp_path / "copy", workers=0).path, order)
        == expected
    )


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "parquet", "hdf5"])
@pytest.mark.parametrize("frame", [{"frame": "fk4"}, {"frame": "fk5", "equinox": "J1975"}])
def test_a_saved_skycoord(pixels, tmp_path, suffix, frame):
    coords = SkyCoord([83, 200], [22, -60], unit="deg", **frame)
    options = {"path": "t", "serialize_meta": True} if suffix == "hdf5" else {}
    Table({"c": coords}).write(path := tmp_path / f"a.{suffix}", **options)
    expected = healpy.ang2pix(2**14, coords.icrs.ra.deg, coords.icrs.dec.deg, True, lonlat=True)
    assert pixels(path, 14, ra="c.ra", dec="c.dec") == set(expected)


def test_positions_that_cannot_be_meant(pixels):
    rng = np.random.default_rng(0)
    sky = SkyCoord(rng.uniform(0, 360, 500) * u.deg, np.arcsin(rng.uniform(-1, 1, 500)) * u.rad)
    expected = pixels({"ra": sky.ra.deg, "dec": sky.dec.deg}, 6)
    for unit, ra, dec in (("hour", sky.ra.hour, sky.dec.deg), ("rad", sky.ra.rad, sky.dec.rad)):
        with pytest.raises(catsieve.JobError, match=f"Set `sky.unit` to {unit}"):
            pixels({"ra": ra, "dec": dec}, 6)
        assert pixels({"ra": ra, "dec": dec}, 6, unit=unit) == expected
    galactic = {"GLON": sky.galactic.l.deg, "GLAT": sky.galactic.b.deg}
    with pytest.raises(catsieve.JobError, match=r"`sky\.l` and `sky\.b`"):
        pixels(galactic, 6, ra="GLON", dec="GLAT")
    assert pixels(galactic, 6, l="GLON", b="GLAT") == expected
    for first in (0, 10**12):
        with pytest.raises(catsieve.JobError, match="no Gaia ids"):
            pixels({"source_id": first + np.arange(5_000)}, 6, source_id="source_id")
    near_the_origin = {"ra": rng.uniform(0, 6, 500), "dec": rng.uniform(-1, 1, 500)}
    with pytest.raises(catsieve.JobError, match="may well be in radians"):
        pixels(near_the_origin, 0)
    assert pixels(near_the_origin, 0, unit="deg") == {4}
    assert pixels({"ra": rng.uniform(8, 13, 500), "dec": rng.uniform(0, 4, 500)}, 0) == {4}


def test_the_archives_spelling_of_a_pixel(count):
    table = {"source_id": [123 * 2**49 + 5, 2**49]}
    with pytest.raises(catsieve.JobError, match=r"\(source_id >> 49\) ="):
        count(table, "pixel = 123", columns={"pixel": "source_id / 562949953421312"})
    assert count(table, "(source_id >> 49) = 123") == (2, 1)


def test_a_starter_job_runs_on_each_archives_file(data, tmp_path):
    paths = [*(data / "archives").glob("*.*"), data / "archives" / "vizier_ftp" / "table1.dat"]
    for path in paths:
        name = f"{path}:B4" if "250" in path.name else str(path)
        assert "column" in inspect([name], None)
        job = yaml.safe_load(starter("selection", [name], None))
        job["selection"]["prior"] = "uniform"
        rows = catsieve.run(job, output=tmp_path / path.name, workers=0).subsample().rows
        assert rows["used"] > 0, name
        if "gd1" in name:
            assert (
                max(abs(end) for axis in job["selection"]["axes"].values() for end in axis["range"])
                < 30
            )


def test_leaves_of_one_name(count, data, tmp_path):
    path = data / "archives" / "uproot-issue513.root"
    with uproot.open(path) as file:
        first = file["Delphes"]["Particle_size"].array(library="np")
    assert count(path, f"Particle_size = {first[0]}") == (len(first), np.sum(first == first[0]))


def test_a_skim_with_no_tree_has_no_rows(run, tmp_path):
    with uproot.recreate(tmp_path / "a.root") as full, uproot.recreate(tmp_path / "b.root"):
        full.mktree("events", {"x": np.arange(3)})
    result = run(f"{tmp_path}/*.root:events", selection={"subsamples": {"s": "x > 0"}})
    assert result.subsample().rows["used"] == 3
    assert "b.root has no tree" in result.warnings[0]


def test_which_files_of_a_folder_count(count, tmp_path):
    write(tmp_path / "all" / "raw", {"x": range(5)})
    copy = catsieve.convert(tmp_path / "all" / "raw", tmp_path / "all" / "copy", workers=0).path
    h5py.File(tmp_path / "all" / "model.h5", "w").close()
    assert count(tmp_path / "all") == count(copy) == (5, 5)
    shutil.copy(part := next(copy.glob("*.parquet")), copy / "extra.parquet")
    with pytest.raises(catsieve.DataError, match="parquet is not as catsieve wrote it"):
        count(copy)
    part.unlink()
    with pytest.raises(catsieve.DataError):
        count(copy)

    write(tmp_path / "berg" / "data", {"x": [1]})
    (tmp_path / "berg" / "metadata").mkdir()
    (tmp_path / "berg" / "metadata" / "v1.metadata.json").write_text("{}")
    with pytest.raises(catsieve.JobError, match="Iceberg"):
        count(tmp_path / "berg")


def writers(columns):
    """Yield a file's name, and a function that writes the table there."""
    arrow, table = pa.table(columns), Table(columns)
    frame, polars = arrow.to_pandas(), pl.from_arrow(arrow)
    for suffix in ("fits", "ecsv", "csv", "parquet"):
        yield f"astropy.{suffix}", table.write
    yield "astropy.hdf5", lambda path: table.write(path, path="t")
    yield "astropy.vot", lambda path: table.write(path, format="votable")
    for kind in ("ipac", "basic", "commented_header", "tab"):
        yield f"{kind}.txt", lambda path, kind=kind: table.write(path, format=f"ascii.{kind}")
    yield from {"pandas.csv.zip": frame.to_csv, "pandas.parquet": frame.to_parquet}.items()
    yield from {"pandas.feather": frame.to_feather, "polars.arrow": polars.write_ipc}.items()
    yield from {"polars.csv": polars.write_csv, "polars.parquet": polars.write_parquet}.items()
    for suffix in ("csv", "csv.zst", "parquet"):
        yield (
            f"duckdb.{suffix}",
            lambda path: duckdb.from_arrow(arrow).query("t", f"COPY t TO '{path}'"),
        )

    def root(path, method):
        with uproot.recreate(path) as file:
            getattr(file, method)("t", {k: awkward.Array(v.tolist()) for k, v in columns.items()})

    yield "tree.root", lambda path: root(path, "mktree")
    yield "rntuple.root", lambda path: root(path, "mkrntuple")

    def zstd(path):
        with pa.CompressedOutputStream(str(path), "zstd") as stream:
            stream.write(path.with_name("astropy.fits").read_bytes())

    yield "astropy.fits.zst", zstd
    yield "packed.csv", lambda path: path.write_bytes(gzip.compress(frame.to_csv().encode()))


@pytest.mark.parametrize(("seed", "rows"), [(0, 1), (1, 2), (2, 60)])
def test_every_writer_gives_the_same_cube(tmp_path_factory, seed, rows):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("writers")
    columns = {
        "id": rng.integers(2**60, 2**62, rows),
        "ra": rng.uniform(0, 360, rows),
        "dec": rng.uniform(-90, 90, rows),
        "g": np.where(np.arange(rows) % 3 == 1, np.nan, rng.integers(0, 20, rows) / 10),
        "kind": rng.choice(["star", "qso"], rows),
    }
    selection = {
        "sky": {"order": 2},
        "axes": {"g": {"range": [0, 2], "step": 0.2}, "kind": {"values": ["star", "qso"]}},
        "subsamples": {"odd": "id % 2 = 1"},
        "prior": "uniform",
    }

    def cube(catalog):
        output = folder / "result"
        job = {"selection": selection}
        return (
            catsieve.run(job, output=output, catalog=catalog, workers=0, overwrite=True)
            .subsample()
            .table()
        )

    expected = cube(columns)
    for name, writer in writers(columns):
        writer(folder / name)
        pd.testing.assert_frame_equal(cube(folder / name), expected, obj=name)


@pytest.mark.parametrize(
    "suffix", ["fits", "fits.gz", "ecsv", "parquet", "vot", "root", "h5", "feather"]
)
def test_jagged_columns(count, tmp_path, suffix):
    lists, path = [[1.5, 30.0], [], [25.0], [2.0, 3.0, 4.0]], tmp_path / f"a.{suffix}"
    column = np.empty(4, object)
    column[:] = [np.array(row) for row in lists]
    if suffix == "root":
        with uproot.recreate(path) as file:
            file.mktree("t", {"x": awkward.Array(lists)})
    elif suffix == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=column, dtype=h5py.vlen_dtype(float))
    elif suffix in ("parquet", "feather"):
        getattr(pd.DataFrame({"x": column}), f"to_{suffix}")(path)
    else:
        Table({"x": column}).write(path, format="votable" if suffix == "vot" else None)
    assert count(path, "x[0] > 20 OR x[1] > 20") == (4, 2)
    assert count(path, "x[length(x) - 1] = 4", where="length(x) > 0") == (3, 1)


def test_an_exported_map_has_healpys_blanks_and_its_statuses(run, tmp_path):
    selection = {"sky": {"order": 0}, "subsamples": {"s": "TRUE"}, "prior": "uniform"}
    run({"ra": [0.0], "dec": [0.0]}, selection=selection).subsample().export(tmp_path / "a.fits")
    assert np.sum(healpy.read_map(tmp_path / "a.fits") == healpy.UNSEEN) == 11
    assert fits.getdata(tmp_path / "a.fits", 1)["PIXEL"].tolist() == [4]
    ra, dec = healpy.pix2ang(1, np.arange(1, 12), lonlat=True)
    run({"ra": ra, "dec": dec}, selection=selection).subsample().export(tmp_path / "b.fits")
    assert fits.getdata(tmp_path / "b.fits", 1)["STATUS"].tolist() == [1] + [0] * 11


@pytest.mark.parametrize("marker", ["missing", "none", "INDEF", "<NA>"])
def test_a_marker_in_most_cells_is_not_counted_as_a_value(count, run, tmp_path, marker):
    rows = "".join(f"{n},{marker if n % 10 else n / 3}\n" for n in range(1_000))
    (path := tmp_path / "t.csv").write_text(f"id,rv\n{rows}")
    with pytest.raises(catsieve.JobError, match="unclear which are missing"):
        count(path, "rv IS NOT NULL")
    assert count(path, "rv IS NOT NULL", read={"missing": [marker]}) == (1_000, 100)
    join = {"t": {"catalog": str(path), "column": "id"}}
    with pytest.raises(catsieve.JobError, match="unclear which are missing"):
        count({"id": [1, 10]}, "t.rv IS NOT NULL", join=join)


def test_a_file_of_markers_alone_beside_one_of_numbers(count, tmp_path):
    (tmp_path / "a.csv").write_text("id,rv\n1,2.5\n2,\n")
    (tmp_path / "b.csv").write_text("id,rv\n3,-\n4,-\n,\n")
    with pytest.raises(catsieve.JobError, match="unclear which are missing"):
        count(tmp_path, "rv IS NOT NULL")
    assert count(tmp_path, "rv IS NOT NULL", read={"missing": ["-"]}) == (4, 1)


TYPED = {
    "a year for a name": "# by me, in May, v2\nid,2020,rv\n1,5,\n2,6,7.5\n",
    "a comment on the table": "#Table of stars\n#Table 2\nid,rv\n1,\n2,7.5\n",
    "R": '"id" "rv"\n"1" 1 NA\n"2" 2 7.5\n',
    "a comma in a cell": "id rv flags\n1 NA a,b\n2 7.5 c\n",
    "between bars": "| id |  rv |\n|  1 |     |\n|  2 | 7.5 |\n",
    "under a rule": " id  rv   g\n--- --- ---\n  1     1.5\n  2 7.5 2.5\n",
}


@pytest.mark.parametrize("form", TYPED)
def test_tables_as_people_and_programs_type_them(count, tmp_path, form):
    (path := tmp_path / "t.txt").write_text(TYPED[form])
    assert count(path, "rv = 7.5 AND id = 2") == count(path, "rv IS NULL") == (2, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# g rv err\n# rv in km/s\n1 2 3\n4 5 6\n", "on line 1 or on line 2"),
        ("# g rv\n1 2\n# rv g\n3 4\n", "in another order"),
        ("# g,rv\n1,2\n# rv,g\n3,4\n", "in another order"),
    ],
)
def test_names_that_may_be_another_columns(count, tmp_path, text, words):
    (path := tmp_path / "t.txt").write_text(text)
    with pytest.raises(catsieve.DataError, match=words):
        count(path, "rv > 1")


def test_an_ecsv_whose_first_cells_start_with_a_hash(count, tmp_path):
    Table({"name": ["#1", "b", "#3"], "x": [1, 2, 3]}).write(path := tmp_path / "t.ecsv")
    with pytest.raises(catsieve.DataError, match="comments or text"):
        count(path, "x > 1")
    assert count(path, "x > 1", read={"comments": False}) == (3, 2)


def test_a_copy_is_left_out_only_beside_all_its_sources(count, tmp_path):
    raw = write(tmp_path / "raw", {"x": [1, 2, 3]}, [1])
    both = tmp_path / "both"
    catsieve.convert(raw, both / "copy", workers=0)
    write(both / "other", {"x": list(range(40))})  # with the name of a source
    shutil.move(raw, tmp_path / "moved")
    assert count(both) == (43, 43)
    shutil.move(tmp_path / "moved", both / "raw")
    catsieve.convert(both / "copy", both / "copy of the copy", workers=0)
    assert count(both) == (43, 43)
    (both / "raw" / "part.0.parquet").unlink()
    with pytest.raises(catsieve.JobError, match="either the copy or its sources"):
        count(both)


def test_a_joined_file_whose_ids_are_all_empty(count, tmp_path):
    (tmp_path / "a.csv").write_text("id,v\n,1\n")
    (tmp_path / "b.csv").write_text("id,v\n2,1\n")
    join = {"t": {"catalog": str(tmp_path), "column": "id"}}
    assert count({"id": [0, 1, 2]}, "t.found", join=join) == (3, 1)


def test_a_copy_is_left_out_beside_a_link_to_its_source(count, tmp_path):
    raw = write(tmp_path / "raw", {"x": [1, 2, 3]})
    catsieve.convert(raw, tmp_path / "both" / "copy", workers=0)
    (tmp_path / "both" / "latest.parquet").symlink_to(raw / "part.0.parquet")
    assert count(tmp_path / "both") == (3, 3)
