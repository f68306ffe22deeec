from collections import Counter

from product import built_in

from gradwatch.analysis.suite import built_in_cases
from gradwatch.measure.run_context import Suite
from gradwatch_suites.generators.subset import compiled_subset
from gradwatch_suites.runner.program import graph_key


def test_about_two_thousand_whole_graphs_reach_every_operator():
    cases = built_in_cases()
    subset = [case for case in compiled_subset(cases) if not case.description.topic]
    points = Counter(map(graph_key, subset))
    assert 1800 < len(points) < 2200
    assert {case.op for case in subset} == {case.op for case in cases if case.condition}
    assert {case.way for case in subset} == {"reverse"}
    assert {case.dtype for case in subset} == {"float32", "bfloat16"}
    for name in ("std-tiny", "avg-pool-ceil", "unfold-gap-inplace", "std-where-squares-overflow"):
        assert built_in(name) in subset
    assert {case.way for case in compiled_subset(cases)} == {"reverse", "autocast"}
    of_std = [case for case in subset if case.op == "std"]
    assert compiled_subset(built_in_cases(["std"])) == of_std


def test_a_twin_without_cudnn_is_run_only_where_its_call_would_reach_cudnn():
    run = {case.name for case in Suite.read(None).observed}
    for name in ("batch-norm-train-ordinary", "conv2d-control", "grid_sample-zeros-control"):
        assert {name, f"{name}-no-cudnn"} <= run
    # These have no weight and bias, int64 lengths, and a padding that cuDNN doesn't offer.
    for name in ("batch-norm-constant", "ctc-raw-log-probs", "grid_sample-border-control"):
        assert name in run
        assert built_in(f"{name}-no-cudnn").name not in run
