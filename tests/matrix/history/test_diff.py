from made_up import add, ran
from packaging.version import Version

from matrix.history.history import History


def test_diff_across_kinds_of_hardware_answers_with_a_warning(store):
    add(store, "1.0.0", ran(1, 1, 0), hardware="avx2")
    add(store, "1.1.0", ran(1, 0, 0), hardware="avx512")
    found = History(store).diff(Version("1.0.0"), Version("1.1.0"))
    assert list(found.changes["kind"]) == ["fixed"]
    assert "hardware differs (avx2, then avx512)" in found.coverage.warnings[0]
