"""The page on accuracy: where each gradient holds, and one operator's plots and ranges."""

from collections.abc import Sequence

from gradwatch.analysis.accuracy import Accuracy, SweptBuild
from gradwatch.analysis.error_maps import ErrorMap, MapKey
from gradwatch.analysis.history import History
from gradwatch.analysis.wording import number
from gradwatch.model import Row
from gradwatch.render import accuracy as words
from gradwatch_app import error_plots, markup, source, tables
from gradwatch_app.choice import a_version, an_operator, choose, choose_subject
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface
from gradwatch_suites.accuracy import grids, regions
from gradwatch_suites.accuracy.functions import FUNCTIONS, revisions_of
from gradwatch_suites.accuracy.levels import ROUGH, UPSTREAMS

_ALL, _NONE = "all operators", "no other build"
_UPSTREAMS = {number(each): each for each in UPSTREAMS}
_OVERVIEW = (
    "Between these sizes, of either sign, the sweep found no failure. A gradient that is "
    "merely rough doesn't count as one, nor does one that is lost where the true one is subnormal. "
    "Every value of one argument was tried, and a grid of pairs "
    "for two. Zero isn't a size, and a function is tried only in its domain. All ran on the CPU."
)


def show(history: History) -> None:
    accuracy, title = history.accuracy, surface().slot()
    newest = accuracy.nearest(None)
    if newest is None:
        markup.show(
            markup.title("No build has been swept"), tag("code", source.command("run", "latest"))
        )
        return
    by_label = {_label(each): each for each in accuracy.builds[::-1]}
    columns = iter(surface().columns(4))
    with next(columns):
        ops = sorted({each.op for each in FUNCTIONS.values()})
        op = choose_subject("Operator", "op", [_ALL, *ops], an_operator, resets=["call", "page"])
    with next(columns):
        label = choose_subject("Build", "build", list(by_label), a_version, _label(newest))
    with next(columns):
        order = int(choose("Derivative", "order", ["1", "2"]))
    with next(columns):
        upstream = _UPSTREAMS[choose("Upstream gradient", "upstream", list(_UPSTREAMS))]
    with title:
        markup.show(markup.title(f"Where the gradient holds: {op or 'an operator'}"))
    if op == _ALL and label:
        markup.show(markup.remark(_OVERVIEW), _overview(accuracy, by_label[label], order, upstream))
    elif op and label:
        left, right = surface().columns(2)
        with left:
            by_call = {FUNCTIONS[each].expr: each for each in revisions_of([op])}
            revision = by_call[choose("Call", "call", list(by_call), resets=["page"])]
        with right:
            other = choose_subject("Beside", "beside", [_NONE, *by_label], a_version)
        builds = [by_label[each] for each in dict.fromkeys([other, label]) if each in by_label]
        keys = [MapKey(revision, dtype, order, upstream) for dtype in grids.DTYPES]
        _plots(accuracy, builds, keys)
        markup.show(
            *_ranges(accuracy.ranges([op], keys)), *tables.ranges(history.range_steps([op]), True)
        )
        markup.show(markup.link(f"The cases of {op}", "grid", op=op))


def _label(build: SweptBuild) -> str:
    return build.label if build.published else f"{build.label}, yours on {build.hardware}"


def _overview(accuracy: Accuracy, build: SweptBuild, order: int, upstream: float) -> Html:
    maps = accuracy.maps([build], FUNCTIONS, grids.HALVES)[build]
    shown = {"build": _label(build), "order": str(order), "upstream": number(upstream)}
    rows = [
        [
            markup.link(function.op, "accuracy", op=function.op, call=function.expr, **shown),
            tag("code", function.expr),
            *(
                _sizes(maps.get(MapKey(function.revision, dtype, order, upstream)))
                for dtype in grids.HALVES
            ),
        ]
        for function in sorted(FUNCTIONS.values(), key=lambda each: each.op)
    ]
    return markup.table(["Operator", "Call", *grids.HALVES], rows)


def _sizes(error_map: ErrorMap | None) -> Html:
    if error_map is None:
        return markup.badge("not run")
    if not (error_map.levels > ROUGH).any():
        return markup.faint("every size")
    sizes, axis = regions.sound_sizes(error_map.levels, error_map.key.dtype), error_map.key.axis
    if sizes is None:
        return tag("b", "it fails at size 1")
    is_open = sizes[0] == axis[axis > 0][0], sizes[1] == axis[-1]
    if all(is_open):
        return tag("b", "every size, but it fails at a zero")
    least, greatest = map(number, sizes)
    if is_open[0]:
        return tag("b", f"up to {greatest}")
    if is_open[1]:
        return tag("b", f"from {least} on")
    return tag("b", f"{least} to {greatest}")


def _plots(accuracy: Accuracy, builds: Sequence[SweptBuild], keys: Sequence[MapKey]) -> None:
    maps = accuracy.maps(builds, [keys[0].revision])
    markup.show(markup.remark(error_plots.legend(keys[0])))
    for key in keys:
        markup.show(tag("h2", key.dtype))
        for build, column in zip(builds, surface().columns(len(builds)), strict=True):
            with column:
                markup.show(tag("h3", _label(build)))
                if key in maps[build]:
                    error_plots.draw(maps[build][key])
                else:
                    markup.show(markup.badge("not run"))


def _ranges(chosen: Sequence[Row]) -> list[Html]:
    def table(at: slice) -> Html:
        lines = (
            [row["kind"], row["dtype"], markup.whole(words.releases(row)), words.sentence(row)]
            for row in chosen[at]
        )
        return markup.table(["Kind", "dtype", "Builds", "Range"], lines)

    if not chosen:
        return [tag("p", "No range is recorded. That says nothing of a build that didn't run it.")]
    listed = markup.paged(len(chosen), tables.ON_A_PAGE, "page", table)
    return [tag("h2", "Ranges, the lasting and likeliest first"), markup.remark(words.FAIR), listed]
