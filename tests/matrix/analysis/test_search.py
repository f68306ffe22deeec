import fnmatch
import json
import subprocess
import tomllib
from pathlib import Path

import pytest
from made_up import add, own_case, ran
from product import COMMAND, gradwatch

from gradwatch.analysis.history import History
from gradwatch.analysis.query import vocabulary
from gradwatch.errors import BadInput
from gradwatch.folders import PUBLISHED
from gradwatch.render.search import answers, notes
from gradwatch.store.store import Store

QUERIES = tomllib.loads(Path(__file__).with_name("queries.toml").read_text())
ANOMALIES = """
import sys, torch, traceback
def root(x): return x.sqrt()
def power(x): return x ** 0.5
def norm(x): return (x * 0).mul(x * 0).sum().sqrt()
for function in (root, power, norm):
    try:
        with torch.autograd.detect_anomaly():
            function(torch.tensor([-1.0], requires_grad=True)).sum().backward()
    except RuntimeError:
        traceback.print_exc()
    print("\\f", file=sys.stderr)
"""


@pytest.fixture(scope="module")
def history():
    return History(Store(PUBLISHED))


def top(history, query, count=3):
    hits = history.search(query)
    return answers(history, hits, hits.cases[:count])


def names(history, query, count=3):
    return history.search(query).cases["name"][:count].tolist()


def test_the_right_case_is_in_the_top_three_for_nine_queries_in_ten(history):
    def is_answered(query, right):
        return any(fnmatch.filter(names(history, query), pattern) for pattern in right.split())

    missed = [query for query, right in QUERIES.items() if not is_answered(query, right)]
    assert len(QUERIES) >= 60
    assert len(missed) <= len(QUERIES) / 10, missed


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("layer norm nan", "manual-layer-norm"),
        ("NaN or inf in layernorm", "manual-layer-norm"),
        ("batch norm nan", "batch-norm-*"),
        ("cross entropy nan", "cross-entropy-*"),
        ("leaky relu", "leaky_relu-*"),
        ("sqrt nan bug", "sqrt-of-negative"),
        ("CudnnBatchNormBackward0", "batch-norm-*"),
        ("ScaledDotProductEfficientAttentionBackward0", "*masked-row"),
        ("triplet loss nan", "distance-of-duplicates"),
        ("tanh-at-10", "tanh-at-10"),
    ],
)
def test_what_comes_first(history, query, first):
    assert fnmatch.fnmatch(names(history, query)[0], first)


def test_every_listed_cause_is_a_case_with_a_title(history):
    assert set(vocabulary()["causes"]) <= set(history.cases["name"][history.cases["title"] != ""])


@pytest.mark.parametrize(
    "query",
    [
        "my loss is nan",
        "relu nan",
        "matmul nan",
        "where does the nan come from",
        "AddmmBackward0",
        "MyFunctionBackward",
    ],
)
def test_a_weak_match_gets_no_verdict(history, query):
    assert [answer.verdict for answer in top(history, query)] == [None] * len(top(history, query))
    assert top(history, query)
    assert notes(history.search(query))


@pytest.mark.parametrize("node", ["SqrtBackward0", "PowBackward0", "DivBackward0", "MulBackward0"])
def test_a_backward_name_leads_to_cases_in_which_it_returns_nan_today(history, node):
    for answer in top(history, node, 2):
        _, result = history.results_of(answer.tracked.case)[-1]
        assert result.outcome.first_nan == node


def test_near_duplicates_are_collapsed_and_the_safe_code_is_given(history):
    found = {answer.tracked.case.name: answer for answer in top(history, "std nan", 10)}
    assert "std-constant-dim" not in found
    assert found["std-constant"].safe_code == "(x.var() + 1e-6).sqrt()"
    assert sum(answer.similar for answer in found.values()) > 10


def test_a_story_tells_of_an_output_that_is_nan(history):
    assert "0 with an output of NaN" in top(history, "fully-masked-row")[0].story


def test_real_output_of_detect_anomaly(history, new_python):
    done = subprocess.run([new_python, "-c", ANOMALIES], capture_output=True, text=True)
    root, power, norm, _ = done.stderr.split("\f")
    assert "Traceback" in root
    # A traceback has no values, so the commonest cause of that function's NaN comes first.
    assert names(history, power)[:2] == ["distance-of-duplicates", "fractional-power-of-negative"]
    assert names(history, " ".join(norm.split()))[0] == "norm-by-hand"  # as a text box has it
    assert "an earlier inf met a zero" in notes(history.search(norm))[0]
    piped = subprocess.run(
        [COMMAND, "search", "-", "--json"], input=root.encode(), capture_output=True
    )
    first = json.loads(piped.stdout)[0]
    assert (first["case"], first["op"], first["match"]) == ("sqrt-of-negative", "sqrt", "strong")


@pytest.mark.parametrize("query", ["(", "*", "\\", "a" * 5000, "\0", "é ß 数", "7", "nan " * 9000])
def test_odd_text_is_only_text(history, query):
    assert not history.search(query).cases["strong"].any()


def test_too_long_a_text_is_refused(history):
    with pytest.raises(BadInput, match="100,000 characters"):
        history.search("x" * 100_001)


def test_a_users_case_is_found_and_history_points_to_search(store):
    add(store, "2.0.0", ran(float("nan")), own_case("my-spread", expr="x.std()"))
    said = gradwatch("search", "std", "nan", "--results", store.folder).stdout
    assert said.startswith("my-spread (your case)")
    unknown = gradwatch("history", "layer norm nan", "--results", store.folder, status=2).stderr
    assert "gradwatch search 'layer norm nan'" in unknown


def test_no_title_of_a_public_thread_gets_the_verdict_on_another_fault(history):
    threads = tomllib.loads(Path(__file__).with_name("threads.toml").read_text("utf-8"))["threads"]
    assert len(threads) >= 60
    for thread in threads:
        cases = history.search(thread["title"]).cases
        assert set(cases["name"][cases["strong"]]) <= set(thread.get("fits", ())), thread["title"]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("nn.LayerNorm returns nan", "No measured case of that shows the symptom"),
        ("gradients are None", "`gradwatch watch` names the line"),
        ("torch.cdist NaN in backward on my embeddings", "only in earlier releases"),
        ("mish nan", "of the first derivative, none shows NaN, and none is wrong"),
        ("max_pool2d wrong gradient", "that ran under torch.compile"),
        (f"{'and then ' * 17} my layer norm gives nan", "layer_norm in 2.16.0"),
    ],
)
def test_a_question_that_no_case_answers_gets_the_record_and_no_verdict(history, query, said):
    hits = history.search(query)
    assert said in " ".join(notes(hits))
    assert not hits.cases["strong"].any()
    assert hits.ops or hits.cases.empty


@pytest.mark.exhaustive
def test_for_every_operator_a_verdict_is_on_its_plain_first_derivative(history):
    for op in history.operators:
        hits = history.search(f"torch.{op} nan")
        strong = hits.cases[hits.cases["strong"]]
        assert set(strong["way"]) <= {"reverse"}, op
        assert set(strong["layout"]) <= {""}, op
        assert not hits.query.built_ins or set(strong["op"]) <= set(hits.ops), op


def test_a_record_clears_the_compiler_only_if_no_release_is_wrong_there_alone(history):
    rows = history.under(["eager", "aot_eager", "inductor"]).disagreements()
    rows = rows[(rows["verdict_after"] == "wrong") & (rows["verdict_before"] != "wrong")]
    untitled = rows[(history.cases.loc[rows["case_id"], "title"] == "").to_numpy()]
    ops = set(untitled["op"])
    records = [
        each for op in ops for each in history.search(f"torch.{op}").records if each.op == op
    ]
    assert {each.op for each in records} == ops - {"vmap", "jacrev"} != set()  # only composed
    assert [each.op for each in records if not each.miscompiled] == []
