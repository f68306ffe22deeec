import pytest
from product import one, run_cases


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
