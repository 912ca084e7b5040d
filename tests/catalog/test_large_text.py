"""A run that splits a text file, or opens files on its workers, gives what a plain one does."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from helpers import write

import catsieve
from catsieve.app import plan
from catsieve.catalog.formats import csv_spans

ROWS = [f"{n},{n % 7 + 0.5},{'' if n % 3 else n / 4},w{n % 11}" for n in range(6_000)]
CONDITIONS = {"rv": "rv IS NOT NULL", "word": "word = 'w1'", "odd": "id % 2 = 1", "none": "TRUE"}
# What a file may hold at a place that no sample of it reaches.
STRAYS = {
    "nothing": "1,1.5,,w1",
    "comment": "#1,1.5,2.5,w1",
    "ragged comment": "# a note",
    "names": "id,g,rv,word",
    "empty cells": ",,,",
    "blank line": "",
    "marker": "1,1.5,NA,w1",
    "spaces": " 1 , 1.5 , NA , w1 ",
    "word among numbers": "1,1.5,missing,w1",
    "float among integers": "1.5,1.5,2,w1",
    "line break in a cell": '1,1.5,2,"w\n1"',
    "open quote": '1,1.5,2,"w1',
    "lone return": "1,1.5,2,w1\r3,1.5,2,w1",
    "short row": "1,1.5",
}


@pytest.fixture
def split(monkeypatch, small_chunks):
    def split(span_bytes):
        monkeypatch.setattr(csv_spans, "SPAN_BYTES", span_bytes)
        monkeypatch.setattr(csv_spans, "_SAMPLE_BYTES", 200)

    return split


def outcome(run, path, condition, workers=0):
    selection = {"subsamples": {"s": condition}, "prior": "uniform"}
    try:
        result = run(path, selection=selection, workers=workers)
    except catsieve.CatsieveError as error:
        return str(error)
    return result.subsample().table()[["n", "k"]].to_dict("records"), result.warnings


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize("order", [1, -1], ids=["numbers first", "text first"])
def test_any_row_is_read_as_a_survey_reads_it(run, split, tmp_path, stray, order):
    lines = ["id,g,rv,word", *ROWS[:3_200], STRAYS[stray], *ROWS[3_200:]]
    if order < 0 and "comment" not in stray:
        lines = [",".join(line.split(",")[::-1]) for line in lines]
    (path := tmp_path / "t.csv").write_bytes("\n".join(lines).encode())
    surveyed = [outcome(run, path, condition) for condition in CONDITIONS.values()]
    split(5_000)
    assert [outcome(run, path, condition) for condition in CONDITIONS.values()] == surveyed


@pytest.mark.parametrize("end", ["", "\n", "\n\n\n", "\r\n"])
def test_a_clean_file_is_split_and_never_surveyed(run, split, tmp_path, monkeypatch, end):
    text = ("\r\n" if "\r" in end else "\n").join(["# stars", "id,g,rv,word", *ROWS]) + end
    (path := tmp_path / "t.csv").write_bytes(text.encode())
    split(5_000)
    monkeypatch.delattr("catsieve.catalog.formats.csv._survey")
    job = {"catalog": str(path), "selection": {"subsamples": {"s": CONDITIONS["rv"]}}}
    assert len(plan.make_plan(job, lazily=True).catalog.chunks) >= 3
    assert outcome(run, path, CONDITIONS["rv"]) == ([{"n": 6_000, "k": 2_000}], [])


def test_a_worker_that_meets_a_stray_row_starts_the_run_again(run, split, tmp_path):
    lines = ["id,g,rv,word", *ROWS[:3_200], STRAYS["comment"], *ROWS[3_200:]]
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    split(5_000)
    counts, warnings = outcome(run, path, CONDITIONS["rv"], workers=1)
    assert (counts, len(warnings)) == ([{"n": 6_000, "k": 2_000}], 1)


def test_the_workers_open_many_files(run, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "MOST_FILES_TO_PLAN", 5)
    folder = write(tmp_path / "many", {"x": np.arange(100)}, range(0, 100, 10))
    selection = {"subsamples": {"s": "x < 35"}, "prior": "uniform"}
    result = run(folder, selection=selection, workers=1)
    assert result.subsample().table()[["n", "k"]].to_dict("records") == [{"n": 100, "k": 35}]
    assert result.record["passes"][0]["title"] == "Opening the files"
    assert len(result.record["inputs"]["files"]) == 11
    pd.DataFrame({"y": [1]}).to_parquet(folder / "part.5.parquet")
    with pytest.raises(catsieve.DataError, match=r'part.5.parquet has no column "x"'):
        run(folder, selection=selection)


def test_the_rows_of_a_partition_that_is_cut_are_counted_rightly(run, split, tmp_path):
    for year in (1, 2):
        (tmp_path / f"year={year}").mkdir()
        lines = ["id,g,rv,word", *ROWS[:3_200], *[""] * (year == 1), *ROWS[3_200:]]
        (tmp_path / f"year={year}" / "t.csv").write_text("\n".join(lines))
    split(5_000)
    rows = (
        run(tmp_path, where="year = 2", selection={"subsamples": {"s": "g > 1"}}).subsample().rows
    )
    assert (rows["read"], rows["cut"]) == (12_000, 6_000)


def test_a_wrong_guess_keeps_the_checkpoints_of_the_slow_way(split, tmp_path, monkeypatch):
    split(10_000)
    rows = [*ROWS[:3_333], STRAYS["float among integers"], *ROWS[3_333:]]
    (tmp_path / "t.csv").write_text("\n".join(["id,g,rv,word", *rows]))
    selection = {"subsamples": {"s": "id > 9"}, "prior": "uniform"}
    job = {
        "catalog": str(tmp_path / "t.csv"),
        "selection": selection,
        "output": str(tmp_path / "out"),
    }
    with monkeypatch.context() as patch:
        patch.setattr("catsieve.selection.run._merge", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            catsieve.run(job, workers=0)
    monkeypatch.setattr("catsieve.selection.passes.Count.start", Mock(side_effect=AssertionError))
    assert catsieve.run(job, workers=0).subsample().estimate()["k"].item() == 5_990
