import json

import pytest
from product import gradwatch, one


def test_diff_goes_either_way_and_needs_measured_builds(founding_store):
    def diff(*builds, **options):
        return gradwatch("diff", *builds, "--json", "--results", founding_store, **options)

    forth, back = (json.loads(diff(*builds).stdout) for builds in (["1.6", "1.7"], ["1.7", "1.6"]))
    assert one(forth, case="std-constant", dtype="float32", kind="fixed")["after"] == "1.7.0"
    assert one(back, case="std-constant", dtype="float32", kind="broke")["after"] == "1.6.0"
    assert json.loads(diff("1.7.0", "1.7.0").stdout) == []
    assert "gradwatch run 2.0.0" in diff("1.7.0", "2.0.0", status=2).stderr


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "mön projet"
    (folder / "venv").mkdir(parents=True)
    (folder / "venv/pyvenv.cfg").touch()
    (folder / "venv/other.py").write_text("import torch\ntorch.fmax(a, b)")
    (folder / "safe.py").write_text("import torch\nopen('ran', 'w')\ntorch.nn.LSTM(2, 2)(x).std()")
    (folder / "model.py").write_bytes(b"\xef\xbb\xbfimport torch\r\ny = (x\r\n  .clamp_(0, 1))\r\n")
    return folder


def diff(*arguments, **options):
    return gradwatch("diff", "2.9.1", "2.14.0", "--used-in", *arguments, **options)


def test_findings_come_with_file_and_line_and_can_fail_a_build(project):
    rows = json.loads(diff(project, "--json", cwd=project).stdout)
    assert {row["op"] for row in rows} == {"clamp"}
    assert rows[0]["used_in"] == [
        {"file": f"{project}/model.py", "line": 3, "written": ".clamp_()"}
    ]
    assert "model.py:3" in diff(project, "--fail-on-findings", status=1).stdout
    assert not (project / "ran").exists()


def test_an_empty_answer_does_not_read_as_safe(project):
    text = diff(project / "safe.py", "--fail-on-findings").stdout
    assert "lstm  " in text
    assert "eager mode" in text
    assert "static reading" in text


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_checked(project):
    (project / "old.py").write_text("print 'hello'")
    text = diff(project, status=3).stdout
    assert "old.py:1" in text
    assert "clamp at its bounds" in text
    assert "no such file" in diff(project / "missing", status=2).stderr


def test_breaks_come_first():
    kinds = [
        row["kind"]
        for row in json.loads(
            gradwatch("diff", "1.12.1", "1.13.0", "--op=xlogy", "--op=mvlgamma", "--json").stdout
        )
    ]
    assert kinds[0] == "broke"
