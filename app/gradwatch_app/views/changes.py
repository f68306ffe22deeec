"""These pages show what changed: the front page, and the findings of a release or an operator."""

from collections.abc import Sequence

import pandas as pd
from packaging.version import Version

from gradwatch.analysis import wording
from gradwatch.analysis.changes import STEP, period
from gradwatch.analysis.findings import findings, newest_first
from gradwatch.analysis.history import History
from gradwatch.analysis.speed import PAIRED_BY
from gradwatch.analysis.still_wrong import StillWrong
from gradwatch.analysis.wording import extent
from gradwatch.model import Change, Kind, MeasuredBuild
from gradwatch.render.timelines import story
from gradwatch_app import markup, tables
from gradwatch_app.choice import a_version, an_operator, choose, choose_subject, series_label
from gradwatch_app.markup import Html, tag
from gradwatch_app.scope import SeriesScope, choose_scope
from gradwatch_app.surface import surface
from gradwatch_app.views import nights, wrong
from gradwatch_suites.core.case import EXECUTIONS, EXTREME

_ALL_OPERATORS, _ALL_RELEASES, _ALL_KINDS = "all operators", "all releases", "all kinds"
_WHOLE = 0.98  # of the cases of the build before
_BREAKS, _FAULTS = 5, 4  # rows on the first page
_QUESTIONS = {
    "search": "I get NaN. Is it torch or me?",
    "compare": "I'm upgrading. What changes?",
    "wrong": "What is still wrong today?",
    "speed": "Did it get slower?",
    "cuda": "Does CUDA agree with CPU?",
    "compiled": "Does torch.compile agree with eager?",
}
_STORIES = (
    *("std-constant", "manual-layer-norm-ramp", "normalize-zero", "anomaly-sqrt"),
    *("batch-norm-constant", "prod-one-zero", "prod-single-zero-dim"),
)
_TINTS = {
    "broke": "229 72 77",
    "fixed": "45 164 78",
    "changed": "212 167 44",
    "random": "130 130 200",
}


def show(history: History) -> None:
    if surface().parameters.keys() & {"op", "release", "kind"}:
        _listing(history)
        return
    markup.show(markup.title("What changed in PyTorch's gradients"), *_intro(history))
    leading = surface().slot()
    markup.show(tag("h2", "Findings by release"))
    with surface().columns(2)[0]:
        scope = choose_scope(history)
    with leading:
        markup.show(*_breaks(history, scope), *_faults(scope), *_all_news(scope))
    markup.show(_by_release(scope), *_stories(history), *_coverage(history))


def _intro(history: History) -> list[Html]:
    questions = (markup.link(text, to) for to, text in _QUESTIONS.items())
    return [
        tag(
            "p",
            "What each build does at zeros, ties, kinks and infinities, and in optimizers, "
            "modules and random streams.",
        ),
        *nights.warnings(history, markup.link("See the nights.", "nights")),
        tag("div", *questions, class_="gw-questions"),
    ]


def _coverage(history: History) -> list[Html]:
    sentences = []
    cases = history.cases[["op", "own"]][history.cases["observed"] & ~history.cases["superseded"]]
    for own, rows in cases.groupby("own"):
        count = wording.count(len(rows), "case")
        ops = wording.count(rows["op"].nunique(), "operator")
        sentences.append(f"{count} of your own." if own else f"{count} of {ops}, in eager mode.")
    for series in history.series():
        builds = wording.count(len(series.builds), "build")
        sentences.append(f"{series_label(history, series)}: {builds}, {extent(series.builds)}.")
    on_cuda = (build for build in history.builds if build.target.device == "cuda")
    if not any(history.coverage(build).built_in for build in on_cuda):
        sentences.append("CUDA: no built-in case has run.")
    sentences.append(f"Last measured on {max(build.date for build in history.builds):%Y-%m-%d}.")
    return [tag("h2", "What was measured"), markup.remark(" ".join(sentences))]


def _breaks(history: History, scope: SeriesScope) -> list[Html]:
    """List the newest breaks, those of the user's runs before the published ones.

    A night may run on any CPU and under any execution. So the default scope has all of the user's.
    """
    every, breaks = history.under(EXECUTIONS), scope.select(scope.history.breaks)
    is_published = breaks["after_id"].isin([b.id for b in scope.builds if b.published])
    yours, published = breaks[~is_published], breaks[is_published & (breaks["impact"] != EXTREME)]
    if scope.is_default and (ids := [build.id for build in every.builds if not build.published]):
        yours = every.breaks[every.breaks["after_id"].isin(ids)]
        yours = yours.assign(elsewhere=yours["series"].where(yours["series"] != scope.name, ""))
    if yours.empty and published.empty:
        return []

    def cases_link(finding: Change) -> str:
        is_in_scope = any(
            (b.label, b.target) == (finding.after, finding.target) for b in scope.builds
        )
        others = (each.name for each in every.series()[::-1] if each.target == finding.target)
        return tables.link_to_cases(scope.name if is_in_scope else next(others))(finding)

    published = published.drop_duplicates("after")
    shown = pd.concat([yours[:_BREAKS], published[:_BREAKS]])
    left_out = (
        " Of the published breaks, this shows one for each of the newest releases, and none that "
        "needs NaN, inf, overflow or an empty input."
    )
    link = markup.link("Everything that broke", "", kind=Kind.BROKE, device=scope.name)
    table = tables.changes(shown, cases_link, when=True)
    return [tag("h2", "What broke lately"), table, tag("p", link, ".", markup.faint(left_out))]


def _faults(scope: SeriesScope) -> list[Html]:
    listing = StillWrong.in_newest(scope.history, scope.series[0])
    if not listing.faults:
        return []
    ran = wording.count(scope.history.count_run(listing.builds), "case")
    text = f"All {wording.count(len(listing.faults), 'fault')} that its {ran} show"
    return [
        tag("h2", f"Still wrong in {listing.label}"),
        wrong.table(listing, listing.faults[:_FAULTS]),
        tag("p", markup.link(text, "wrong", device=listing.series.name)),
    ]


def _by_release(scope: SeriesScope) -> Html:
    """Count, by release and kind, the operators that have a change of that kind."""
    changes = scope.history.changes()[["period", "kind", "op", "series", "repeats", "after_id"]]
    changes = changes[
        scope.holds(changes) & ~changes["repeats"] & changes["kind"].isin(list(_TINTS))
    ]
    counted = changes.groupby(["period", "kind"])["op"].nunique()
    counts = counted.unstack(fill_value=0).reindex(columns=list(_TINTS), fill_value=0)
    counts = counts.loc[sorted(counts.index, key=Version)]
    if counts.empty:
        return tag("p", _nothing_new(scope, scope.builds))
    most = max(counts.to_numpy().max(), 1)

    def cell(kind: str, release: str, count: int) -> str:
        tint = f"background: rgb({_TINTS[kind]} / {0.15 + 0.55 * count / most:.2f})"
        link = markup.link(str(count), "", release=release, kind=kind, device=scope.name)
        return tag("td", link, style=tint) if count else ""

    headings = [
        markup.link(release, "", release=release, device=scope.name) for release in counts.index
    ]
    rows = [
        [markup.badge(kind), *(cell(kind, str(at), count) for at, count in counts[kind].items())]
        for kind in _TINTS
    ]
    caption = (
        "Each number counts the operators in which some case broke, was fixed, changed or drew "
        "other random numbers, so one operator can be in several rows. Releases without any are "
        "left out."
    )
    return tag("div", markup.table(["", *headings], rows, "gw-timeline"), markup.remark(caption))


def _all_news(scope: SeriesScope) -> list[str]:
    """List what is new in the last build, and in the last published build if the two differ."""
    published = [build for build in scope.builds if build.published]
    parts = _news(scope, scope.builds, "")
    if 0 < len(published) < len(scope.builds):
        parts += _news(scope, published, "-published")
    return parts


def _news(scope: SeriesScope, builds: Sequence[MeasuredBuild], key: str) -> list[str]:
    newest = [build for build in builds if build.label == builds[-1].label]
    if len(builds) == len(newest):
        return []
    label, found = newest[0].label, scope.select(scope.history.findings)
    found = found[(found["kind"] != Kind.ADDED) & found["after_id"].isin([b.id for b in builds])]
    parts: list[str] = [tag("h2", f"New in {label}"), *_partial_notices(scope, newest)]
    with_findings = set(found["after"].unique())
    last = next((each.label for each in builds[::-1] if each.label in with_findings), None)
    if last != label:
        since = f" The latest findings are in {last}:" if last else ""
        parts.append(tag("p", _nothing_new(scope, newest) + since))
    if last:
        latest = found[found["after"] == last]
        parts.append(tables.findings(latest, tables.link_to_cases(scope.name), key))
    if count := (_speed_of(scope)["after"] == label).sum():
        text = wording.count(count, "confirmed change") + " of speed"
        parts.append(tag("p", markup.link(text, "", release=period(label), device=scope.name)))
    return parts


def _partial_notices(scope: SeriesScope, builds: Sequence[MeasuredBuild]) -> list[Html]:
    """Say on which devices a build has clearly fewer results than the build before it."""
    notices = []
    for device in sorted({build.target.device for build in builds}):
        ran = scope.history.count_run([build for build in builds if build.target.device == device])
        earlier = [
            b for b in scope.builds if b.target.device == device and b.version < builds[0].version
        ]
        most = max((b.observed for b in earlier if b.version == earlier[-1].version), default=0)
        if ran < _WHOLE * most:
            text = f"This build is partial on {device}: it has run {wording.count(ran, 'case')}"
            notices.append(markup.notice(f"{text}, and {earlier[-1].label} ran {most:,}."))
    return notices


def _stories(history: History) -> list[str]:
    """List the founding stories that were measured, each with its newest result."""
    cases = history.cases[history.cases["name"].isin(_STORIES)]
    cases = cases[cases["observed"] & ~cases["own"] & (cases["dtype"] == "float32")]
    timelines = [each for group in history.best_timelines(cases.index.tolist()) for each in group]
    rows = []
    for timeline in sorted(timelines, key=lambda each: _STORIES.index(each.tracked.case.name)):
        case = timeline.tracked.case
        link = markup.case_link(case.name, case.dtype, case.description.title)
        ran = [each for each in history.results_of(case) if each[0].target.device == "cpu"]
        last = timeline.series.builds[-1]
        later = [each for each in ran if each[0].version > last.version]
        build, result = later[-1] if later else (None, timeline.results[-1])
        where = markup.faint(f" in {build.label}, on {build.target}" if build else "")
        rows.append([link, story(timeline), tag("span", tables.state(result), where)])
    table = markup.table(["Question", "The gradient", "Newest build"], rows)
    return [tag("h2", "The founding stories"), table] if rows else []


def _listing(full_history: History) -> None:
    title, columns = surface().slot(), surface().columns([1, 1, 1, 2])
    with columns[3]:
        scope = choose_scope(full_history)
    history = scope.history
    with columns[0]:
        op = choose_subject("Operator", "op", [_ALL_OPERATORS, *history.operators], an_operator)
    with columns[1]:
        periods = list(dict.fromkeys(period(build.label) for build in reversed(scope.builds)))
        release = choose_subject("Release", "release", [_ALL_RELEASES, *periods], _a_period)
    with columns[2]:
        kind = choose("Kind", "kind", [_ALL_KINDS, *map(str, Kind)])
    subject = [each for each in (op, release) if each not in (None, _ALL_OPERATORS, _ALL_RELEASES)]
    with title:
        verb = "broke" if kind == Kind.BROKE else "changed"
        markup.show(markup.title(f"What {verb} in {' in '.join(map(str, subject)) or 'PyTorch'}"))
    if op is None or release is None:
        return

    ops = None if op == _ALL_OPERATORS else [op]
    builds = [b for b in scope.builds if release in (_ALL_RELEASES, period(b.label))]
    each = len(subject) == 2
    rows = history.changes() if each or kind != _ALL_KINDS else history.findings
    is_shown = ~rows["repeats"] & rows["after_id"].isin([build.id for build in builds])
    rows = scope.select(rows[is_shown & (rows["op"] == op if ops else True)])
    has_findings = not rows.empty
    if kind == Kind.BROKE and not each:  # these say which have been fixed
        rows = scope.select(history.breaks)
        rows = rows[
            rows["after_id"].isin([b.id for b in builds]) & (rows["op"] == op if ops else True)
        ]
    elif kind != _ALL_KINDS:
        rows = rows[rows["kind"] == kind]
        rows = rows if each else findings(rows)

    parts = []
    if ops:
        parts.append(tag("p", markup.link(f"The cases of {op}, by version", "grid", op=op)))
    if rows.empty:
        notice = f"No change here is of the kind {kind}." if has_findings else ""
        parts.append(tag("p", notice or _nothing_new(scope, builds, ops)))
    else:
        is_one_step = len(rows[STEP].drop_duplicates()) == 1
        if is_one_step:
            parts.append(tag("h3", wording.step(rows.iloc[0])))
        more = None if each else tables.link_to_cases(scope.name)
        parts.append(tables.findings(newest_first(rows), more, when=not is_one_step))
    if subject and kind == _ALL_KINDS:
        for steps, section in (
            (history.signature_steps(ops), tables.signatures),
            (history.range_steps(ops), tables.ranges),
        ):
            if release != _ALL_RELEASES:
                steps = steps[steps["after"].map(period) == release]
            parts += section(steps, when=True)
        parts += _speed(_speed_of(scope), ops, release)
    if not scope.series[0].target.is_compiled:
        compiled = markup.link("torch.compile has a page of its own.", "compiled")
        parts.append(markup.remark("This is eager mode. ", compiled))
    markup.show(*parts)


def _a_period(text: str, periods: Sequence[str]) -> str | None:
    """Resolve a version to a period. A minor means its first release, which has its changes."""
    first = a_version(f"{text.strip()}.0", periods) if text.count(".") == 1 else None
    return first or a_version(text, periods)


def _speed(speed: pd.DataFrame, ops: list[str] | None, release: str) -> list[Html]:
    if ops:
        speed = speed[speed["op"].isin(ops)]
    if release != _ALL_RELEASES:
        labels = [label for label in speed["after"].unique() if period(label) == release]
        if not labels:
            return _speed_of_the_minor(speed, release)
        speed = speed[speed["after"].isin(labels)]
    parts = []
    for at, (_, rows) in enumerate(speed[::-1].groupby([*PAIRED_BY, "hardware"])):
        if ops or rows["after"].nunique() > 1:
            whose = ", your runs" if rows["yours"].any() else ""
            heading = f"Speed, on {rows['hardware'].iloc[0]}{whose}"
            parts += [tag("h3", heading), tables.speed(rows, True, str(at), when=True)]
        else:
            parts.append(tag("h3", f"Speed. {wording.step(rows.iloc[0])}"))
            parts.append(tables.speed(rows, key=str(at)))
    return parts


def _speed_of_the_minor(speed: pd.DataFrame, release: str) -> list[Html]:
    """Point to the patch with a minor's changes of speed, since a minor is timed only once."""
    periods = dict.fromkeys(map(period, speed["after"].unique()))
    patches = [
        each for each in periods if Version(each).release[:2] == Version(release).release[:2]
    ]
    links = markup.joined(markup.link(each, "", release=each) for each in patches)
    return [tag("p", "Changes of speed in this minor were measured on ", links, ".")] * bool(
        patches
    )


def _nothing_new(
    scope: SeriesScope, builds: list[MeasuredBuild], ops: list[str] | None = None
) -> str:
    """Say why some builds show no finding. The builds may have changed all the same."""
    history, series = scope.history, scope.series[0] if scope.is_one_series else None
    changes = history.changes(ops)
    if changes["after_id"][changes["repeats"]].isin([build.id for build in builds]).any():
        return "What changed here repeats the published history. Choose its hardware to see it."
    if compared := history.count_compared(ops, series, builds):
        cases = wording.count(compared, "case")
        return f"Of the {cases} that ran here and in a build before, none behaves differently."
    return "No case ran both here and in a build before, so nothing could be compared."


def _speed_of(scope: SeriesScope) -> pd.DataFrame:
    """Return the changes of speed on a scope's devices, from any hardware."""
    speed = scope.history.speed_changes
    timed = {each.target.device for each in scope.series if not each.target.is_compiled}
    return speed[speed["device"].isin(timed)]
