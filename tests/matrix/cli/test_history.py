import json
import re

from product import (
    gradwatch,
    one,
)


def test_a_lucky_rounding_is_not_called_a_fix():
    text = gradwatch("history", "det-at-3-3-matrix-rank-2").stdout
    assert "earlier builds aren't blamed. Rounding, which differs between CPUs" in text
    assert "with the fix" not in text


def test_history_of_a_case_and_of_an_operator():
    assert "The first release with the fix is 1.7.0" in gradwatch("history", "std-constant").stdout
    rows = json.loads(gradwatch("history", "det-1x1-zero", "--json").stdout)
    assert one(rows, verdict="wrong")["last"] == "2.11.0"
    assert re.search(
        r"layer_norm-at-constant +1\.0\.0 to 1\.1\.0 +ok", gradwatch("history", "LayerNorm").stdout
    )
    assert "Nearest: std-constant" in gradwatch("history", "std-constnt", status=2).stderr
