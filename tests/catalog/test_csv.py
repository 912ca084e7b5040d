"""Text tables as people and spreadsheets save them."""

import gzip
import re

import pyarrow.parquet as pq
import pytest

import catsieve
from catsieve import CatsieveError
from catsieve.catalog.formats import csv_blocks

CLEAN = "id,mass,kind\n5542245319386060288,1.5,T\n2,,NA\n3,-20.25,\n"
VALUES = {"id": [5542245319386060288, 2, 3], "mass": [1.5, None, -20.25], "kind": ["T", "NA", None]}
NAMES, _, ROWS = CLEAN.partition("\n")


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        (path := tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        copy = catsieve.convert(path, tmp_path / "copy", read=settings, workers=0, overwrite=True)
        return pq.read_table(copy.path).to_pydict()

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Run 2 masses\n\n" + CLEAN,
    "padded title": "Run 2 masses,,\n,,\n" + CLEAN,
    "comments": "# made by me, today\n" + CLEAN + "# end\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes after spaces": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "whole numbers with a point": CLEAN.replace("288,", "288.0,"),
    "names in a comment": "# " + CLEAN,
    "markers": CLEAN.replace("2,,", "+2,n/a,"),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_same_values(read, form):
    assert read(SAVED[form]) == VALUES


@pytest.mark.parametrize(
    ("text", "words", "settings"),
    [
        ("Exported,today\n" + CLEAN, "header: N", {"header": 2}),
        ("Exported,today,\n" + CLEAN, "header: N", {"header": 2}),
        (f"{NAMES}\n,GeV,\n{ROWS}", "units: N", {"units": 2}),
        (CLEAN.replace(",", " "), "separator", {"separator": "space"}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
        (("Größe\n" + CLEAN).encode("cp1252"), "encoding", {"encoding": "cp1252"}),
    ],
)
def test_what_is_ambiguous_names_the_setting_that_settles_it(
    run, read, tmp_path, text, words, settings
):
    assert read(text, **settings) == VALUES
    with pytest.raises(CatsieveError, match=re.escape(words)):
        run(tmp_path / "t.csv", selection={"subsamples": {"s": "mass > 0"}})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id;mass\n1;1,250\n2;3\n", 'decimal: ","'),
        ("id;mass\n0,5;1.250\n2;3\n", 'decimal: "."'),
        ("id;mass\n1;1.234,5\n", '"1.234,5"'),
        ("id,mass\n1,2\n2,about 3\n3,4\n", 'row 2 holds "about 3"'),
        ("id,mass\n1,2\n3,4,5\n6,7,8\n", "`3,4,5` has 3 cells"),
        ("id,mass\n1,2\n3\n", "`3` has 1 cells"),
        ("mass\n1,5\n2,5\n", "separator"),
        ('mass,note\n1,"5 inch\n2,b\n3,"c"\n', "quote"),
        ("mass,mass\n1,2\n", "more than one column"),
        ("id,mass\n", "no rows"),
        ("", "no bytes"),
    ],
)
def test_what_cannot_be_read_is_refused_by_file(run, tmp_path, text, words):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(CatsieveError, match=re.escape(words)) as caught:
        run(tmp_path / "t.csv", selection={"subsamples": {"s": "mass > 0"}})
    assert "t.csv" in str(caught.value)


def test_the_decimal_setting(read):
    assert read("a;b\n1,250;2\n", decimal=",") == {"a": [1.25], "b": [2]}
    assert read("a\n1,5\n", separator=";") == {"a": [1.5]}


def test_every_row_decides_a_type(read, monkeypatch):
    monkeypatch.setattr(csv_blocks, "BLOCK", 4_096)
    rows = "1,,-1,7,1,0\n" + "1,,1,7,1,1\n" * 3_000 + f"1.5,2,{2**63},x,{2**64 - 1},true\n"
    found = read("whole,empty,wide,text,big,flag\n" + rows)
    assert [column[-1] for column in found.values()] == [1.5, 2, 2.0**63, "x", 2**64 - 1, True]
    assert [column[0] for column in found.values()] == [1, None, -1, "7", 1, False]


def test_nan_in_text_pandas_index_and_empty_lines_in_one_column(read, tmp_path):
    assert read("a,b\nNaN,1\nx,2\n") == {"a": [None, "x"], "b": [1, 2]}
    assert read(",id\n0,a\n1,b\n") == {"id": ["a", "b"]}
    assert read("v\n1\n\n2\n") == {"v": [1, 2]}
    assert "1 row(s) of empty cells" in str(
        catsieve.convert(tmp_path / "t.csv", tmp_path / "again", workers=0)
    )


def test_names_that_differ_in_case_and_a_lone_missing_value(read):
    assert read("E,e\n1,2\n") == {"E": [1], "e": [2]}
    assert read('v\n1\n""\n\n2\n') == {"v": [1, None, 2]}


@pytest.mark.parametrize("separator", ["\t", ";", "|"])
def test_vizier(run, read, tmp_path, separator):
    text = (
        "#\n#   VizieR Astronomical Server\n#INFO\tvotable-version=1.99+\t\n\n#RESOURCE=yCat\n"
        "#Column\tRA_ICRS\t(F15.11)\tRight ascension, ICRS; at Ep=2016\n\n"
        "RA_ICRS~DE_ICRS~Source~RV~Var\nrad~rad~ ~km/s~ \n-------~-------~---~------~--\n"
        "001.500~+00.250~  7~      ~  \n002.000~-01.000~ 12~ -3.50~V \n\n"
    ).replace("~", separator)
    assert read(text) == {
        "RA_ICRS": [1.5, 2],
        "DE_ICRS": [0.25, -1],
        "Source": [7, 12],
        "RV": [None, -3.5],
        "Var": [None, "V"],
    }
    assert pq.read_table(tmp_path / "copy").schema.field("RV").metadata == {b"unit": b"km/s"}


def test_gaias_bulk_form(run, tmp_path):
    text = (
        "# %ECSV 1.0\n# ---\n# delimiter: ','\n# datatype:\n# - {name: g, datatype: float32}\n"
        "# - {name: n, datatype: int16}\n# - {name: ok, datatype: bool}\n"
        'g,n,ok\n3.6,null,"False"\nnull,null,null\n3.6,4,"True"\n'
    )
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode()))
    selection = {"axes": {"g": {"edges": [3.6, 4]}}, "subsamples": {"s": "n = 4 AND ok"}}
    record = run(tmp_path, selection=selection).record["selection"]
    assert (record["rows"]["missing"], record["totals"]) == (1, {"n": 2, "k_s": 1})
