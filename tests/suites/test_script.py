from suites.benchmarks.script import Ending


def test_another_exception_is_another_behaviour_and_a_missing_api_is_none():
    assert Ending(1, "", "").by_exit == Ending(2, "", "").by_exit
    assert Ending(1, "", "AssertionError").by_exit != Ending(1, "", "RuntimeError: x").by_exit
    assert not Ending(1, "", "ModuleNotFoundError: No module named 'mine'").tells
    assert Ending(-11, "", "").by_exit == "crashes"
