import csv
import io
import json
import subprocess

import pandas as pd
from packaging.version import Version
from product import (
    COMMAND,
    exported,
    gradwatch,
)


def test_export_formats_hold_the_same_rows(founding_store):
    rows = exported(founding_store, "--op=max")
    arguments = ["export", "--op=max", "--results", founding_store, "--format"]
    table = list(csv.DictReader(io.StringIO(gradwatch(*arguments, "csv").stdout)))
    assert [json.loads(row["grad"] or "null") for row in table] == [row["grad"] for row in rows]
    binary = subprocess.check_output([*gradwatch(*arguments, "csv").args[:-1], "parquet"])
    assert list(pd.read_parquet(io.BytesIO(binary))["case"]) == [row["case"] for row in rows]


def test_a_long_export_says_how_far_it_is_and_has_each_build_once_in_order(tmp_path):
    ops = [
        f"--op={op}"
        for op in (
            "pow",
            "div",
            "norm",
            "softshrink",
            "hardshrink",
            "kl_div",
            "gelu",
            "clamp",
            "elu",
            "softplus",
            "sigmoid",
            "tanh",
            "atan2",
            "xlogy",
            "std",
            "var",
        )
    ]
    done = subprocess.run([COMMAND, "export", "--format=parquet", *ops], capture_output=True)
    rows = pd.read_parquet(io.BytesIO(done.stdout), columns=["version", "revision"])
    assert done.stderr.decode().endswith(f"{len(rows):,} of {len(rows):,} observations.\n")
    assert len(rows) == 53 * rows["revision"].nunique() == len(rows.drop_duplicates())
    versions = rows["version"][rows["version"] != rows["version"].shift()].tolist()
    assert versions == sorted(set(versions), key=Version)
