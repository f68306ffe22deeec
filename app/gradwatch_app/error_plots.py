"""Draw a build's levels of error: along the derivative for one argument, or as a map for two."""

import json
from typing import Any

import numpy as np

from gradwatch.analysis.error_maps import ErrorMap, MapKey
from gradwatch_app.surface import surface
from gradwatch_suites.accuracy.levels import SOUND
from gradwatch_suites.core.dtypes import FORMATS

# By level. The colours differ in lightness too, and the legend names them.
_NAMES = ["no failure", "over 10% off", "0", "no correct digit", "inf", "NaN"]
_COLOURS = ["#9bd0a8", "#f2d16b", "#2f81f7", "#a371f7", "#e8590c", "#8b1a1a"]
_SHAPES = ["circle", "diamond", "square", "triangle-down", "triangle-up", "cross"]
_LEVEL = {"field": "torch gives", "type": "nominal", "legend": {"orient": "bottom", "columns": 3}}
_MARKS = 320
_TICKS = [1e-100, 1e-10, 1e-3, 1, 100, 1e4, 1e10, 1e100]


def legend(key: MapKey) -> str:
    if len(key.function.inputs) == 2:
        return (
            "Each cell is a pair of inputs, and shows the worst of its derivatives. A blank one "
            "has no failure, or no true value that fits the type. The axes are spaced as the "
            "sweep is."
        )
    return (
        "Each mark is the size of the true derivative, and shows the worst that torch gives "
        "nearby. There is none where the true value doesn't fit the type, and a 0 lies on "
        "the floor. The axis is spaced as the sweep is."
    )


def draw(error_map: ErrorMap) -> None:
    spec = _along_the_input(error_map) if error_map.levels.ndim == 1 else _as_a_map(error_map)
    spec["encoding"]["color"] = _LEVEL | {"scale": {"domain": _NAMES, "range": _COLOURS}}
    surface().chart(spec)


def _along_the_input(error_map: ErrorMap) -> dict[str, Any]:
    key, form = error_map.key, FORMATS[error_map.key.dtype]
    parts = np.array_split(np.arange(len(key.axis)), _MARKS)
    places = np.array([part[error_map.levels[part].argmax()] for part in parts])
    true = key.function.derivatives(key.axis[places])[key.order][0] * key.upstream
    sizes = np.log10(np.maximum(abs(true), form.smallest_normal * form.eps))
    marks = [
        {
            "at": at,
            "x": key.axis[at],
            "size": float(size),
            "torch gives": _NAMES[error_map.levels[at]],
        }
        for at, size, value in zip(places.tolist(), sizes, true, strict=True)
        if abs(value) <= form.largest
    ]
    powers = {"labelExpr": "'1e' + datum.value", "tickMinStep": 1}
    return {
        "height": 320,
        "data": {"values": marks},
        "mark": {"type": "point", "filled": True, "opacity": 1, "size": 28},
        "encoding": {
            "x": _by_place("at", "x", key),
            "y": {"field": "size", "type": "quantitative", "title": "true size", "axis": powers},
            "shape": _LEVEL | {"scale": {"domain": _NAMES, "range": _SHAPES}},
            "tooltip": [{"field": "x", "format": ".4~g"}, {"field": "torch gives"}],
        },
    }


def _as_a_map(error_map: ErrorMap) -> dict[str, Any]:
    """Return a rectangle for each run of equal levels in a row."""
    cells = []
    for x, row in enumerate(error_map.levels):
        starts = [0, *(np.flatnonzero(np.diff(row)) + 1).tolist()]
        for start, end in zip(starts, [*starts[1:], len(row)], strict=True):
            if row[start] != SOUND:
                corners = {"x": x - 0.5, "x2": x + 0.7, "y": start - 0.5, "y2": end - 0.5}
                cells.append(corners | {"torch gives": _NAMES[row[start]]})
    return {
        "height": 420,
        "data": {"values": cells},
        "mark": {"type": "rect", "clip": True},
        "encoding": {
            **{name: _by_place(name, name, error_map.key) for name in "xy"},
            **{name: {"field": name} for name in ("x2", "y2")},
            "tooltip": {"field": "torch gives"},
        },
    }


def _by_place(field: str, title: str, key: MapKey) -> dict[str, Any]:
    """Return an axis on which each value of the sweep has the same room."""
    values, labels = key.axis, dict[int, str]()
    ticks = [
        0,
        *(sign * each for each in sorted(_TICKS, key=lambda t: abs(np.log(t))) for sign in (1, -1)),
    ]
    for tick in ticks:
        at = int(values.searchsorted(tick))
        is_held = abs(tick) < values[-1] and (tick == 0 or abs(tick) > values[values > 0][0])
        if is_held and all(abs(at - other) > len(values) / 16 for other in labels):
            labels[at] = f"{tick:g}"
    axis = {"values": sorted(labels), "labelExpr": f"{json.dumps(labels)}[datum.value]"}
    scale = {"domain": [0, len(values) - 1], "nice": False}
    return {"field": field, "type": "quantitative", "title": title, "axis": axis, "scale": scale}
