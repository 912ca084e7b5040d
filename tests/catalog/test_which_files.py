"""Lakes, linked HDF5 files, stray files, and what headers say by the FITS standard."""

import os
import shutil

import h5py
import healpy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from deltalake import write_deltalake
from helpers import write

import catsieve
from catsieve import CatsieveError, JobError


@pytest.fixture
def rows(tmp_path):
    def rows(source, **options):
        copy = catsieve.convert(
            str(source), tmp_path / "copy", workers=0, overwrite=True, **options
        )
        return pd.read_parquet(copy.path)

    return rows


@pytest.fixture
def linked(tmp_path):
    """A folder of HDF5 files that take their rows from others."""
    (folder := tmp_path / "linked").mkdir()
    layout = h5py.VirtualLayout((6,), float)
    for at in (0, 1):
        with h5py.File(folder / f"part{at}.h5", "w") as file:
            file["x"] = np.arange(3.0) + 3 * at + 1
        layout[3 * at : 3 * at + 3] = h5py.VirtualSource(f"part{at}.h5", "x", (3,))
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with h5py.File(folder / "external.h5", "w") as file:
        file["x"] = [7.0, 8, 9]
        file["y"] = h5py.ExternalLink("part1.h5", "x")
    return folder


def test_hdf5_that_refers_to_other_files(rows, linked):
    assert rows(linked / "virtual.h5")["x"].tolist() == [1, 2, 3, 4, 5, 6]
    assert rows(linked / "external.h5").to_dict("list") == {"x": [7, 8, 9], "y": [4, 5, 6]}
    with pytest.raises(JobError, match="count twice"):
        rows(linked)
    shutil.make_archive(linked / "packed.h5", "zip", linked, "virtual.h5")
    with pytest.raises(CatsieveError, match="refers to other files"):
        rows(linked / "packed.h5.zip")
    (linked / "part1.h5").unlink()
    for name in ("virtual.h5", "external.h5"):
        with pytest.raises(CatsieveError, match=r"is missing|leads nowhere"):
            rows(linked / name)


README = """Byte-by-byte Description of file: t.dat
--------------------------------------------------------------------------------
   Bytes Format Units   Label     Explanations
--------------------------------------------------------------------------------
   1-  {}  I{}    ---     x         A number
--------------------------------------------------------------------------------
"""


def test_a_result_is_out_of_date_when_a_file_beside_the_catalog_changes(linked, tmp_path):
    (linked / "t.dat").write_text("12\n34\n")
    (linked / "ReadMe").write_text(README.format(2, 2))
    for name, other in (("t.dat", "ReadMe"), ("virtual.h5", "part0.h5")):
        job = {"catalog": str(linked / name), "selection": {"subsamples": {"s": "x > 3"}}}
        for _ in range(2):
            catsieve.run(job, output=tmp_path / f"of {name}", workers=0)
        os.utime(linked / other, (1, 1))
        with pytest.raises(JobError, match="not up to date"):
            catsieve.run(job, output=tmp_path / f"of {name}", workers=0)


@pytest.mark.parametrize("inside", ["", "/data", "/data/2020/01", "/data/*/*/*.parquet", "/**"])
@pytest.mark.parametrize(
    ("marker", "kind"),
    [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_lake_is_recognised_from_anywhere_within_it(rows, tmp_path, inside, marker, kind):
    write(tmp_path / "lake" / "data" / "2020" / "01", {"x": [1]})
    (tmp_path / "lake" / marker).parent.mkdir()
    (tmp_path / "lake" / marker).write_text("{}")
    with pytest.raises(JobError, match=kind):
        rows(f"{tmp_path}/lake{inside}")


@pytest.mark.parametrize("inside", ["", "/*/*.parquet", "/**"])
@pytest.mark.parametrize("absolute", [False, True])
def test_deltas_log_gives_the_files_their_partitions_and_their_columns(
    rows, tmp_path, inside, absolute
):
    lake = tmp_path / "a lake"
    write_deltalake(lake, pa.table({"x": [0], "field": ["5"]}), partition_by="field")
    write_deltalake(lake, pa.table({"x": [1, 2], "field": ["5", "6"]}), mode="overwrite")
    write_deltalake(
        lake, pa.table({"x": [3], "field": ["5"], "new": [0.5]}), mode="append", schema_mode="merge"
    )
    # Spark can put the files in folders whose names say nothing.
    for old, new in (("field=5", "Ab"), ("field=6", "Cd")):
        (lake / old).rename(lake / new)
        for log in (lake / "_delta_log").glob("*.json"):
            prefix = f"{lake.as_uri()}/" if absolute else ""
            log.write_text(log.read_text().replace(f'"path":"{old}', f'"path":"{prefix}{new}'))
    found = rows(f"{lake}{inside}").sort_values("x")
    assert found["x"].tolist() == [1, 2, 3]
    assert found["field"].tolist() == ["5", "6", "5"]
    assert found["new"].isna().tolist() == [True, True, False]
    if not absolute:
        assert rows(lake / "Ab")["x"].sort_values().tolist() == [1, 3]


@pytest.mark.parametrize(
    "name", ["b.parquet.1", "b.parquet.crdownload", "b.feather", "b.csv.1", "b.txt", "b.data"]
)
def test_a_stray_table_is_not_passed_over_in_silence(rows, tmp_path, name):
    folder = write(tmp_path / "in", table := pa.table({"x": [1, 2], "y": [3, 4]}))
    (folder / "notes.txt").write_text("Made in May, by me.\nSee the paper.\n")
    pyarrow.feather.write_feather(pa.table({"loss": [0.1]}), folder / "model.feather")
    shutil.copy(folder / "part.0.parquet", folder / "part.0.parquet.bak")
    assert len(rows(folder)) == 2
    if name == "b.feather":
        pyarrow.feather.write_feather(table, folder / name)
    elif name in ("b.csv.1", "b.txt"):
        table.to_pandas().to_csv(folder / name, index=False)
    else:
        shutil.copy(folder / "part.0.parquet", folder / name)
    with pytest.raises(JobError, match=f"also holds .*{name}"):
        rows(folder)
    assert len(rows(folder / "*.parquet")) == 2


@pytest.mark.parametrize("inside", ["", "/*", "/**/*.parquet", "/*/dataset/*/*/*.parquet"])
def test_a_hats_collections_extension_adds_no_rows(rows, tmp_path, inside):
    for name, kind in (("main", "object"), ("more", "extension")):
        leaf = write(tmp_path / "hats" / name / "dataset" / "Norder=0" / "Dir=0", {"x": [1, 2]})
        (leaf / "part.0.parquet").rename(leaf / "Npix=0.parquet")
        (tmp_path / "hats" / name / "properties").write_text(
            f"hats_nrows=2\ndataproduct_type={kind}\n"
        )
    (tmp_path / "hats" / "collection.properties").write_text("hats_primary_table_url=main\n")
    assert len(rows(f"{tmp_path}/hats{inside}")) == 2


@pytest.mark.parametrize(
    ("names", "cards", "primary", "equinox"),
    [
        (("ra", "dec"), {"EPOCH": 1950.0}, {}, "B1950"),
        (("ra", "dec"), {"RADE1": "FK4", "RADE2": "FK4", "EQUINOX": 2000}, {}, "B1950"),
        (("ra", "dec"), {"EQUI1": 1900.0, "EQUI2": 1900.0}, {}, "B1900"),
        (("ra", "dec"), {"INHERIT": True}, {"RADESYS": "FK4"}, "B1950"),
        (("RA1900", "DE1900"), {}, {}, "B1900"),
        (("RAB1875", "DEB1875"), {}, {}, "B1875"),
        (("ra", "dec"), {"EPOCH": 2016.0}, {}, None),
    ],
)
def test_every_way_of_stating_fk4(run, tmp_path, names, cards, primary, equinox):
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(0, 360, 200), rng.uniform(-80, 80, 200)
    table = fits.BinTableHDU(Table([ra, dec], names=names))
    table.header.update(cards)
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(primary)), table]).writeto(tmp_path / "t.fits")
    frame = {"frame": "fk4", "equinox": equinox} if equinox else {}
    true = SkyCoord(ra, dec, unit="deg", **frame).icrs
    sky = {"order": 10, "ra": names[0], "dec": names[1]}
    sf = run(
        tmp_path / "t.fits", selection={"sky": sky, "subsamples": {"s": True}, "prior": "uniform"}
    ).subsample()
    assert set(sf.table()["healpix"]) == set(
        healpy.ang2pix(1024, true.ra.deg, true.dec.deg, True, True)
    )


@pytest.mark.parametrize("null", [0, 5])
def test_an_unsigned_null_is_a_stored_value(rows, tmp_path, null):
    values = np.array([null, 2**15 + null], np.uint16)
    column = fits.Column("u", "I", null=null, bzero=2**15, array=values)
    fits.BinTableHDU.from_columns([column]).writeto(tmp_path / "t.fits")
    assert rows(tmp_path / "t.fits")["u"].isna().tolist() == [False, True]


def test_a_fits_column_with_no_name(rows, tmp_path):
    Table({"a": [1], "b": [2]}).write(path := tmp_path / "t.fits")
    path.write_bytes(path.read_bytes().replace(b"TTYPE1  =", b"COMMENT  "))
    assert rows(path).to_dict("list") == {"col1": [1], "b": [2]}


def test_a_comment_with_as_many_words_as_columns(rows, tmp_path):
    (tmp_path / "t.dat").write_text("# sorted by ra\n# ra dec mag\n1 2 3\n4 5 6\n")
    assert rows(tmp_path / "t.dat").to_dict("list") == {"ra": [1, 4], "dec": [2, 5], "mag": [3, 6]}


def test_a_delta_table_named_like_a_partition_or_reached_by_a_link(rows, tmp_path):
    for x in (0, 1):
        write_deltalake(
            tmp_path / "dr=3", pa.table({"x": [x], "y": [1]}), mode="overwrite", partition_by="y"
        )
    (tmp_path / "link").symlink_to(tmp_path / "dr=3" / "y=1")
    for source in ("dr=3/*/*.parquet", "link"):
        assert rows(tmp_path / source).to_dict("list") == {"x": [1], "y": [1]}


def test_a_copy_and_its_source_under_two_globs_count_once(run, tmp_path):
    catsieve.convert(
        str(write(tmp_path / "in", {"x": [1]}) / "part.0.parquet"),
        tmp_path / "in" / "copy",
        workers=0,
    )
    globs = [tmp_path / "in" / "*.parquet", tmp_path / "in" / "*" / "*.parquet"]
    assert run(globs, selection={"subsamples": {"s": True}}).subsample().rows["used"] == 1
