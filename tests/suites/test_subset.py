from collections import Counter

from product import built_in

from matrix.history.suite import built_in_cases
from suites.benchmarks.program import graph_key
from suites.subset import compiled_subset, is_an_idle_twin


def test_about_two_thousand_whole_graphs_reach_every_operator():
    cases = built_in_cases()
    subset = compiled_subset(cases)
    points = Counter(map(graph_key, subset))
    assert 1800 < len(points) < 2200
    assert {case.op for case in subset} == {case.op for case in cases}
    assert {case.way for case in subset} == {"reverse"}
    assert {case.dtype for case in subset} == {"float32", "bfloat16"}
    for name in ("std-tiny", "avg-pool-ceil", "unfold-gap-inplace", "std-where-squares-overflow"):
        assert built_in(name) in subset
    of_std = [case for case in subset if case.op == "std"]
    assert compiled_subset(built_in_cases(["std"])) == of_std
