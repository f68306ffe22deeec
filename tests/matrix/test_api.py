"""`import gradwatch` gives the rows of the commands, and loses none of their warnings."""

import doctest
import json
import logging
import math
import pydoc
import subprocess
import sys
from datetime import datetime

import pandas as pd
import pytest
from made_up import add, add_pair, own_case, ran
from packaging.version import Version
from product import ROOT
from product import gradwatch as command

import gradwatch
from gradwatch.render.data import records, strict
from gradwatch_suites.core.outcome import Outcome

NAN, INF = math.nan, math.inf


@pytest.fixture
def same(store):
    """A store in which one case does the same on two builds."""
    for version in ("1.0.0", "1.1.0"):
        add(store, version, ran(1, 0, 0))
    return store


@pytest.fixture
def warnings(caplog):
    """Give a function that returns the warnings since its last call, as one text."""

    def logged():
        found = [each.message for each in caplog.records if each.levelno == logging.WARNING]
        caplog.clear()
        return "\n".join(found)

    return logged


def assert_same_rows(frame, rows):
    assert rows
    assert strict(records(frame)) == [dict.fromkeys(frame.columns) | row for row in rows]


def test_the_example_of_the_docs():
    outcome = doctest.testfile(str(ROOT / "docs/python.md"), False, encoding="utf-8")
    assert (outcome.failed, outcome.attempted > 3) == (0, True)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (lambda: gradwatch.changes(["std", "clip"]), "changes --op=std --op=clip"),
        (lambda: gradwatch.changes("clamp", execution="all"), "changes --op=clamp --execution=all"),
        (lambda: gradwatch.diff("1.6", Version("1.7.1"), "std"), "diff 1.6 1.7.1 --op=std"),
        (lambda: gradwatch.history("std", dtype="float64"), "history std --dtype=float64"),
        (lambda: gradwatch.search("sqrt nan", limit=7), "search sqrt nan --limit=7"),
    ],
)
def test_a_frame_has_the_rows_of_the_command(call, arguments):
    frame, rows = call(), json.loads(command(*arguments.split(), "--json").stdout)
    assert_same_rows(frame, rows)
    rare = {"signature_before", "signature_after"}  # which a frame has even without a row
    rare |= {"failure", "appears", "order", "upstream_gradient"}
    always = rare if arguments.startswith(("changes", "diff")) else set()
    assert set(frame.columns) == {name for row in rows for name in row} | always


def test_observations_are_the_rows_of_export():
    rows = list(map(json.loads, command("export", "--op=std_mean").stdout.splitlines()))
    frame = gradwatch.observations(op="std_mean")
    assert_same_rows(frame, rows)
    assert list(frame.columns) == list(rows[0])
    assert isinstance(frame.loc[0, "date"], datetime)


def test_cells_are_plain_python_values(store):
    add(store, "1.0.0", ran(NAN, INF, -INF))
    for frame in (
        gradwatch.history("max-ties", results=store.folder),
        gradwatch.observations(results=str(store.folder)),
    ):
        assert repr(frame.loc[0, "grad"]) == "{'x': [nan, inf, -inf]}"
        assert repr(frame.loc[0, ["status", "output"]].tolist()) == "['ran', [3.0]]"


def test_a_flag_can_filter_although_a_change_of_speed_lacks_it(same):
    add(same, "1.2.0", ran(1, 1, 0))
    add_pair(same, "1.0.0", "1.1.0", 2)
    frame = gradwatch.changes(results=same.folder)
    assert (len(frame), len(frame[~frame["own"]]), len(frame[frame["significant"]])) == (2, 1, 1)


def test_an_empty_frame_has_the_columns_and_the_types_of_a_full_one(same):
    def frames(op, text, execution):
        where = {"results": same.folder}
        return [
            gradwatch.changes(**where),
            gradwatch.diff("1.0", "latest", **where),
            gradwatch.history("max-ties", execution=execution, **where),
            gradwatch.search(text, **where),
            gradwatch.observations(op, **where),
        ]

    add(same, "1.1.0", ran(*[0] * 5), "std-constant", execution="inductor")
    empty = frames("sqrt", "zzzz", "inductor")
    add(same, "1.2.0", ran(1, 1, 0))
    for without, full in zip(empty, frames("max", "max", None), strict=True):
        assert (without.empty, full.empty) == (True, False)
        pd.testing.assert_series_equal(without.dtypes.astype(str), full.dtypes.astype(str))


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (lambda: gradwatch.changes("stdd"), "changes --op=stdd"),
        (lambda: gradwatch.diff("2.9.1", "2.9.9"), "diff 2.9.1 2.9.9"),
        (lambda: gradwatch.history("std", dtype="int8"), "history std --dtype=int8"),
    ],
)
def test_bad_input_has_the_message_of_the_command(call, arguments):
    with pytest.raises(gradwatch.BadInput) as raised:
        call()
    assert f"{raised.value}\n" == command(*arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gradwatch.diff(2.9, 2.10), "as a string"),
        (lambda: gradwatch.diff("2.9", None), "needs a string"),
        (lambda: gradwatch.changes(execution="compiled"), "Choose from eager, aot_eager"),
        (lambda: gradwatch.changes(op=[]), "op is empty"),
        (lambda: gradwatch.observations(op=math.sqrt), "op needs a string"),
        (lambda: gradwatch.changes(results=3), "results needs the path"),
        (lambda: gradwatch.changes(results=__file__), "is a file"),
        (lambda: gradwatch.history("std", dtype=float), "dtype needs a string"),
        (lambda: gradwatch.search(" "), "Say what to search for"),
        (lambda: gradwatch.search("std", limit=0), "from 1 on"),
    ],
)
def test_a_wrong_argument_is_explained(call, cause):
    with pytest.raises(gradwatch.BadInput, match=cause):
        call()


def test_no_change_is_silent_only_if_something_was_compared(store, warnings):
    where = {"results": store.folder}
    assert gradwatch.changes(**where).empty
    assert "Nothing has been measured" in warnings()
    assert gradwatch.observations(**where).empty
    assert "Nothing has been measured" in warnings()

    add(store, "1.0.0", ran(1, 0, 0))
    add(store, "1.1.0", Outcome("unsupported"), "std-constant")
    assert gradwatch.changes(**where).empty
    assert "Nothing could be compared" in warnings()
    with pytest.raises(gradwatch.BadInput, match="No case was measured on both"):
        gradwatch.diff("1.0.0", "1.1.0", **where)

    add(store, "1.0.0", Outcome("unsupported"), "std-constant")
    assert gradwatch.diff("1.0.0", "1.1.0", **where).empty
    assert "No case could be compared" in warnings()

    add(store, "1.1.0", ran(1, 0, 0))
    assert gradwatch.changes(**where).empty
    assert gradwatch.diff("1.0.0", "1.1.0", **where).empty
    assert warnings() == ""


def test_what_an_answer_leaves_out_is_a_warning(same, warnings, capsys):
    where = {"results": same.folder}
    gradwatch.diff("1.1.0", "1.0.0", **where)
    assert "This is a downgrade" in warnings()
    gradwatch.diff("1.0.0", "1.1.0", execution=["eager", "inductor"], **where)
    assert "No case could be compared under inductor" in warnings()
    gradwatch.changes(execution="all", **where)
    assert "inductor wasn't run" in warnings()
    gradwatch.history("max", execution="all", **where)
    assert "Under inductor: not run" in warnings()
    gradwatch.observations("std", **where)
    assert "Under eager: not run" in warnings()
    gradwatch.search("zzzz", **where)
    assert "says nothing about whether torch is right" in warnings()
    add(same, "1.0.0", ran(2), own_case())
    gradwatch.diff("1.0.0", "1.1.0", **where)
    assert "mine (float32): it ran, then not run" in warnings()
    assert capsys.readouterr() == ("", "")


def test_a_damaged_file_is_never_passed_over(same, warnings):
    where = {"results": same.folder}
    (same.folder / "observations/cut.parquet").write_bytes(b"PAR1")
    for call in (gradwatch.changes, gradwatch.history, gradwatch.search):
        call("max", **where)
        assert "This may be incomplete" in warnings()
    with pytest.raises(gradwatch.Unavailable, match="is damaged"):
        gradwatch.diff("1.0.0", "1.1.0", **where)
    with pytest.raises(gradwatch.Unavailable, match="is damaged"):
        gradwatch.observations(**where)


def test_the_import_is_light_and_a_call_leaves_the_process_as_it_was():
    code = """
import sys
before = set(sys.modules)
import gradwatch
assert "history" in dir(gradwatch) and not hasattr(gradwatch, "nothing")
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
assert loaded - sys.stdlib_module_names == {"gradwatch"} and "tomllib" not in loaded, loaded

import logging, signal
def state():
    handlers = [*map(signal.getsignal, signal.valid_signals()), *logging.root.handlers]
    return handlers, logging.root.level
earlier = state()
gradwatch.history("std-constant")
assert state() == earlier and "typer" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_help_shows_each_function():
    shown = pydoc.plain(pydoc.render_doc(gradwatch))
    assert all(f"    {name}(" in shown for name in gradwatch.__all__ if name.islower())
