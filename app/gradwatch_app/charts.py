"""Draw the plots with Vega-Lite. Each series has a dash or a shape as well as a colour."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.speed import KINDS, WORSE, inverted
from gradwatch.model import version_of
from gradwatch_app.surface import surface
from gradwatch_suites.core.benchmark import MEMORY
from gradwatch_suites.generators.curves import Curve

_HALF_LENGTH = 0.4  # of a slope's line, as a share of the plot
_LEGEND = {"orient": "bottom", "direction": "vertical", "title": None, "labelLimit": 280}
_COLOURS = [
    "#2f81f7",
    "#e8590c",
    "#2da44e",
    "#a371f7",
    "#d4a72c",
    "#db61a2",
    "#17a2b8",
    "#8c6d31",
    "#888",
]


def slopes(curve: Curve, returned: Sequence[tuple[str, float]]) -> None:
    """Draw a function, and a line through the case's point for each slope that isn't NaN."""
    middle = len(curve.xs) // 2
    x, y = curve.xs[middle], curve.ys[middle]
    finite = [value for value in curve.ys if math.isfinite(value)]
    width, height = curve.xs[-1] - x, (max(finite) - min(finite)) or 1
    points = [
        {"x": a, "y": b if math.isfinite(b) else None, "line": "the function"}
        for a, b in zip(curve.xs, curve.ys, strict=True)
    ]
    for versions, slope in returned:
        name = f"{versions}: slope {wording.number(slope)}"
        if math.isnan(slope):
            name += ", so no line"
        run = _HALF_LENGTH * min(width, height / abs(slope) if slope else width)
        rise = math.copysign(_HALF_LENGTH * height, slope) if math.isinf(slope) else run * slope
        for side in (-1, 1):
            end = (x, None) if math.isnan(slope) else (x + side * run, y + side * rise)
            points.append({"x": end[0], "y": end[1], "line": name})
    series = {"field": "line", "type": "nominal", "sort": None, "legend": _LEGEND}
    colours = series | {"scale": {"range": ["#999", *_COLOURS]}}
    axes = {
        "x": _axis("x", curve.variable) | {"scale": {"zero": False, "nice": False}},
        "y": _axis("y", "weighted sum of the output") | {"scale": {"zero": False}},
    }
    lines = {
        "data": {"values": points},
        "mark": {"type": "line", "strokeWidth": 2.5},
        "encoding": axes | {"color": colours, "strokeDash": series},
    }
    dot = {"data": {"values": [{"x": x, "y": y}]}, "mark": {"type": "circle", "size": 70}}
    surface().chart(
        {"height": 340 + 16 * len(returned), "layer": [lines, dot | {"encoding": axes}]}
    )


def amounts(by_build: pd.DataFrame) -> None:
    """Draw a line for each case, with each step's interval, and a mark at each confirmed change."""
    unit, factor = ("ms", 1e3) if by_build["amount"].median() > 1e-3 else ("µs", 1e6)
    if (by_build["pass"] == MEMORY).all():
        unit, factor = "MB", 1e-6
    scaled = {name: by_build[name] * factor for name in ("amount", "low", "high")}
    _lines(by_build[["case", "build", "kind", "step"]].assign(**scaled), unit)


def against_the_newest(ratios: pd.DataFrame) -> None:
    """Draw a line for each case, of each release's time over the newest release's."""
    older = inverted(ratios).rename(columns={"ratio": "amount"})[
        ["case", "after", "amount", "low", "high"]
    ]
    newest = ratios[["case", "after"]].drop_duplicates().assign(amount=1.0, low=1.0, high=1.0)
    points = pd.concat([older, newest]).rename(columns={"after": "build"})
    _lines(points.assign(kind="", step=""), f"time, over {newest['after'].iloc[0]}'s")


def _lines(shown: pd.DataFrame, unit: str) -> None:
    order = sorted(shown["build"].unique(), key=version_of)
    series = {"field": "case", "type": "nominal", "legend": _LEGEND | {"symbolType": "stroke"}}
    time = _axis("amount", unit) | {"scale": {"type": "log", "nice": False, "padding": 12}}
    kinds = {
        "domain": KINDS,
        "range": [f"triangle-{'up' if k in WORSE else 'down'}" for k in KINDS],
    }
    marks = {"field": "kind", "type": "nominal", "scale": kinds, "legend": None}
    layers = [
        {"mark": "line", "encoding": {"y": time, "strokeDash": series}},
        {"mark": "rule", "encoding": {"y": time | {"field": "low"}, "y2": {"field": "high"}}},
        {
            "transform": [{"filter": {"field": "kind", "oneOf": KINDS}}],
            "mark": {"type": "point", "filled": True, "size": 110, "opacity": 1},
            "encoding": {"y": time, "shape": marks, "tooltip": {"field": "step"}},
        },
    ]
    builds = {"field": "build", "type": "ordinal", "sort": order, "title": None}
    shared = {
        "x": builds | {"axis": {"labelOverlap": True}},
        "color": series | {"scale": {"range": _COLOURS}},
    }
    height = 400 + 18 * shown["case"].nunique()
    surface().chart({"height": height, "encoding": shared, "layer": layers}, shown)


def _axis(field: str, title: str) -> dict[str, Any]:
    return {"field": field, "type": "quantitative", "title": title}
