"""Users' case files on real torch: isolation, endings, verdicts and `--with`."""

import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from product import COMMAND, changes, gradwatch, one, run_cases


def case(name, expr="x * 2", setup="", more=""):
    return (
        f"[[case]]\nname = '{name}'\nexpr = '''{expr}'''\ninputs = {{ x = [1.0, 2.0] }}\n"
        f"setup = '''{setup}'''\n{more}\n"
    )


@pytest.fixture(scope="module")
def unruly(tmp_path_factory, old_python):
    text = "".join(
        [
            case("raises", "x.reshape(7)"),
            case("segfaults", setup="import ctypes; ctypes.string_at(0)"),
            case("hangs", setup="while True: pass"),
            case("exits", setup="import sys; sys.exit(0)"),
            case("floods", setup="print('x' * 10_000_000)"),
            case("turns-grad-off", setup="torch.set_grad_enabled(False)"),
            case("patches-torch", "torch.sqrt(x)", "torch.sqrt = torch.neg"),
            case("lacks-operator", "torch.sinc(x)"),
            case("random", "x * torch.rand(2)"),
            case("after-them-all", "torch.sqrt(x)", more="grad = { x = [0.5, 0.353553] }"),
            case("expects-otherwise", more="grad = { x = [2, 3] }"),
            case("weighted", more="upstream = [1, -3]"),
            case("twice", "x ** 3", more="order = 2\ngrad = { x = [6, 12] }"),
        ]
    )
    return run_cases(tmp_path_factory.mktemp("unruly"), text, old_python, "--timeout=2")[1]


@pytest.mark.parametrize(
    ("name", "status", "verdict"),
    [
        ("raises", "raised", None),
        ("segfaults", "crashed", None),
        ("hangs", "timed-out", None),
        ("exits", "raised", None),
        ("floods", "ran", None),
        ("lacks-operator", "unsupported", None),
        ("random", "unstable", None),
        ("after-them-all", "ran", "ok"),
        ("expects-otherwise", "ran", "wrong"),
        ("twice", "ran", "ok"),
    ],
)
def test_each_case_has_its_own_ending(unruly, name, status, verdict):
    row = one(unruly, case=name)
    assert (row["status"], row["verdict"]) == (status, verdict)


def test_upstream_weights_the_gradient(unruly):
    assert one(unruly, case="weighted")["grad"] == {"x": [2, -6]}


def test_own_cases_make_changes_and_an_edit_starts_afresh(founding_store, tmp_path):
    text = case("flat", "(x * 0).std()", more="grad = { x = [0, 0] }")
    run_cases(tmp_path, text, "1.6.0", "1.7.0")
    (change,) = changes(tmp_path / "results")
    assert (change["case"], change["op"], change["kind"]) == ("flat", "std", "fixed")

    done, _ = run_cases(tmp_path, text.replace("[0, 0]", "[nan, nan]"), "1.6.0", "1.7.0")
    assert done.stderr.count("already stored") == 2
    assert [change["kind"] for change in changes(tmp_path / "results")] == ["broke"]

    _, rows = run_cases(tmp_path, case("flat", "x.std()"), "1.7.0")
    assert len(rows) == 3
    assert len(changes(tmp_path / "results")) == 1


def test_with_installs_beside_the_build_and_leaves_its_torch(old_python, tmp_path):
    package = tmp_path / "my package"
    package.mkdir()
    (package / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\ndependencies = ["torch>=2"]\n'
    )
    (package / "mine.py").write_text("def scaled(x):\n    return x * 3\n")
    environment = Path(old_python).parents[1]
    before = {path: path.lstat().st_mtime for path in environment.rglob("*")}
    text = case("mine", "scaled(x)", "from mine import scaled; assert torch.__version__ < '2'")

    done, rows = run_cases(tmp_path, text, old_python, status=3)
    assert "No module named 'mine'" in done.stderr
    assert rows == []

    _, (row,) = run_cases(tmp_path, text, old_python, "--with", package)
    assert (row["version"], row["grad"], row["packages"]) == ("1.7.0", {"x": [3, 3]}, "mine==1")

    (package / "mine.py").write_text("def scaled(x):\n    return x * 40\n")
    _, rows = run_cases(tmp_path, text, old_python, "--with", package)
    assert [row["grad"]["x"] for row in rows] == [[3, 3], [40, 40]]
    assert {path: path.lstat().st_mtime for path in environment.rglob("*")} == before

    done, _ = run_cases(tmp_path, text, old_python, "--with", "torch==2.0", status=2)
    assert "can't name torch" in done.stderr


def test_a_name_stays_text_in_csv_and_in_the_terminal(founding_store, tmp_path):
    text = case("NAME", "(x * 0).std()").replace("'NAME'", '"=SUM(A1)\\u001b[2J"')
    run_cases(tmp_path, text, "1.6.0", "1.7.0")
    table = gradwatch("export", "--format=csv", "--results", tmp_path / "results").stdout
    assert table.splitlines()[1].startswith("'=SUM(A1)\\x1b[2J,")
    assert "=SUM(A1)\\x1b[2J" in gradwatch("changes", "--results", tmp_path / "results").stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_process(old_python, tmp_path, ending):
    started = tmp_path / "started"
    setup = f"open({str(started)!r}, 'w').close()\nwhile True: pass"
    (tmp_path / "cases.toml").write_text(case("hangs", setup=setup))
    arguments = ["run", old_python, "--cases", tmp_path / "cases.toml", "--results", tmp_path]
    command = ["env", "--default-signal", COMMAND, *arguments]  # a background job ignores SIGINT
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not started.exists() and process.poll() is None:
            time.sleep(0.05)
        children = process.children(recursive=True)
        process.send_signal(ending)
    assert process.returncode == 128 + ending
    assert children
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
