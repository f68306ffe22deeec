"""Bad input exits 2 with its cause, before anything is installed. Text stays text."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from product import gradwatch
from typer.testing import CliRunner

from matrix.builds.index import without_credentials
from matrix.cli.main import application
from matrix.writing.text import code, fenced, printable, table
from suites import typed

CASE = "[[case]]\nname = 'a'\nexpr = 'x.std()'\ninputs = { x = [1, 2] }\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "1.6.9"], "Nearest: 1.6.0 and 1.7.0"),
        (["run", "2.0..1.6"], "reversed"),
        (["run", "2026-12-09..2026-12-01"], "reversed"),
        (["run", "2026-13-01"], "isn't a date"),
        (["run", "1.7.0", "--cases=ragged.toml"], "ragged.toml, case 1 (a): inputs.x is ragged"),
        (["diff", "2.9.1", "2.9.9"], "Nearest: 2.9.1 and 2.10.0"),
        (["bisect", "std-constnt"], "Nearest: std-constant"),
        (["bisect", "std"], "Nearest: std-constant"),
        (["bisect"], "Name one thing"),
        (["bisect", "--expr=x.std(", "--input=x=1"], "isn't valid Python"),
        (["bisect", "--expr=y.std()", "--input=x=1"], "uses y"),
        (["bisect", "--expr=x", "--input=x=[[1], [1, 2]]"], "ragged"),
        (["bisect", "--expr=x", "--input=x=[1, 2]", "--grad=x=[1]"], "has the shape [1]"),
        (["bisect", "--script=ragged.toml"], "line 4"),
        (["bisect", "std-constant", "--from=1.7.0", "--to=v1.7.0"], "needs two builds"),
    ],
)
def test_it_names_the_cause(own_cache, tmp_path, arguments, cause):
    (tmp_path / "ragged.toml").write_text(CASE.replace("[1, 2]", "[[1], [1, 2]]"))
    assert cause in gradwatch(*arguments, cwd=tmp_path, status=2).stderr
    assert not (own_cache / "environments").exists()


def test_every_command_has_an_example():
    gradwatch_app = application()
    for command in gradwatch_app.registered_commands:
        assert "Example: " in CliRunner().invoke(gradwatch_app, [command.name, "--help"]).stdout


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x = [0., .5, 1e3,]", [0, 0.5, 1000]),
        ("x=(-Inf, float('inf'), math.inf)", [-math.inf, math.inf, math.inf]),
        ("x=tensor([[1., −2.]])", [[1, -2]]),
    ],
)
def test_inputs_as_people_paste_them(text, value):
    assert typed.tensors([text], "--input") == {"x": value}


def test_a_minus_zero_keeps_its_sign_and_a_decimal_comma_is_refused():
    assert math.copysign(1, typed.tensors(["x=-0"], "--input")["x"]) == -1
    with pytest.raises(ValueError, match="ambiguous"):
        typed.tensors(["x=0,5"], "--input")


@given(st.lists(st.sampled_from([*"[](),-.=1e ", "nan", "float(", "'", "x", "\0"])).map("".join))
def test_any_input_gives_numbers_or_a_clear_error(text):
    def is_numbers(value):
        return (
            all(map(is_numbers, value)) if isinstance(value, list) else type(value) in (int, float)
        )

    try:
        found = typed.tensors([f"x={text}"], "--input")
    except ValueError as error:
        assert "--input" in str(error)
    else:
        assert is_numbers(found["x"])


markup = st.lists(st.sampled_from([*"`|\\\n\r*_<>[]()!#@ a\x1b", "```", "<img>", "\n\n"])).map(
    "".join
)


@given(markup)
def test_any_text_stays_text_in_markdown(text):
    document = "\n\n".join([table(["a", "b"], [[code(text), "end"]]), fenced(text), code(text)])
    tokens = MarkdownIt("js-default", {"html": True}).parse(document)
    assert [token.type for token in tokens].count("fence") == 1
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline"}
    assert [child.content for child in inline if child.type == "text"] == ["a", "b", "end"]


@given(st.text())
def test_no_text_steers_a_terminal(text):
    assert not any(
        ord(each) < 32 or 127 <= ord(each) < 160 for each in printable(text).replace("\n", "")
    )


@pytest.mark.parametrize(
    "url",
    [
        "https://me:s3cret@h/x",
        "https://s3/cret@h/x",
        "https://me:s3cret@@h/x",
        "https://h/x?key=s3cret",
    ],
)
def test_credentials_are_taken_out(url):
    assert without_credentials(f"503 for url: {url} (twice)") == "503 for url: https://h/x (twice)"
