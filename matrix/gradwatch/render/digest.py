"""Fit a long history on one screen: what broke, the best-known changes, and a count of the rest."""

import re

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.changes import FINDING
from gradwatch.analysis.findings import main_breaks, newest_first
from gradwatch.analysis.history import History
from gradwatch.model import Change, Kind, Target
from gradwatch.render.changes import as_changes
from gradwatch.render.text import shortened
from gradwatch_suites.core.case import EXTREME

WORTH_A_DIGEST = 40  # findings; fewer are listed whole
_BREAKS, _OTHERS = 12, 20  # findings that are shown
_SENTENCE = 120  # characters
_LONG_FORM = re.compile(r"(?<=\w )\(.{25,}?\)(?= (at|on|with|far|where|in)\b)")


def digest(history: History) -> str:
    """Sum up the published findings, and separately the findings that only the user's runs show."""
    findings = history.findings[history.findings["kind"] != Kind.ADDED]
    published = [build.id for build in history.builds if build.published]
    is_published = findings["after_id"].isin(published)
    blocks = _blocks(history, findings[is_published], "")
    blocks += _blocks(history, findings[~is_published], "In your runs. " if published else "")
    if count := len(history.signature_steps()):
        changes = wording.count(count, "change")
        blocks.append(f"`--all --each` adds {changes} of a signature or a default.")
    if count := len(history.range_steps()):
        changes = wording.count(count, "change")
        blocks.append(f"It also adds {changes} of a range of values in which a gradient fails.")
    if len(history.speed_changes):
        blocks.append("Speed isn't shown here. `--op NAME` gives an operator's confirmed changes.")
    return "\n\n".join([*blocks, "`--all` lists every finding, with upstream's notes."])


def _blocks(history: History, findings: pd.DataFrame, prefix: str) -> list[str]:
    """Return the paragraphs for some findings. `prefix` starts each paragraph."""
    if findings.empty:
        return []
    main_target = history.series()[0].target
    broke = history.breaks[history.breaks["after_id"].isin(findings["after_id"])]
    broke = broke[broke["impact"] != EXTREME]
    shown_breaks = main_breaks(broke, _BREAKS)
    cases = history.cases
    titled = cases.index[(cases["title"] != "") & ~cases["name"].str.endswith("-safe")]

    break_keys = pd.MultiIndex.from_frame(shown_breaks[FINDING])
    is_shown_break = pd.MultiIndex.from_frame(findings[FINDING]).isin(break_keys)
    others = newest_first(
        findings[~is_shown_break & ((findings["impact"] != EXTREME) | findings["own"])]
    )
    is_titled = others["case_id"].isin(titled)
    ranked = others.assign(known=is_titled).sort_values(
        ["own", "founding", "known"], ascending=False, kind="stable"
    )
    shown_others = others[others.index.isin(ranked.index[:_OTHERS])]

    blocks = []
    if len(shown_breaks):
        lines = [f"{prefix}What broke at inputs that training reaches, the newest first"]
        if len(shown_breaks) < len(broke):
            lines[0] += f": the {len(shown_breaks)} commonest of {len(broke)}"
        for change, fate in zip(as_changes(shown_breaks), shown_breaks["fate"], strict=True):
            lines += _lines(change, main_target, fate)
        blocks.append("\n".join(lines))
    if len(shown_others):
        lines = [f"{prefix}The main fixes and other changes, the newest first"]
        lines += (
            line for change in as_changes(shown_others) for line in _lines(change, main_target)
        )
        blocks.append("\n".join(lines))
    rest = findings[~is_shown_break & ~findings.index.isin(shown_others.index)]
    if len(rest):
        blocks.append(f"{prefix}{_count_of_the_rest(rest)}")
    return blocks


def _lines(change: Change, main_target: Target, fate: str = "") -> list[str]:
    when = change.after if change.adjacent else f"{change.before} to {change.after}"
    where = "" if change.target == main_target else f"on {change.target}"
    details = change.case, wording.whose(change.own, change.superseded), where, fate
    sentence = shortened(_LONG_FORM.sub("(…)", change.sentence, 1), _SENTENCE)
    lines = [f"  {when:<7} {change.kind:<8}{sentence}  [{'; '.join(filter(None, details))}]"]
    if change.also_on:
        lines.append(f"{'':<18}also seen on {change.also_on}")
    return lines


def _count_of_the_rest(rest: pd.DataFrame) -> str:
    is_extreme = rest["impact"] == EXTREME
    counts = rest["kind"][~is_extreme].value_counts()
    parts = [f"{counts[kind]} {kind}" for kind in Kind if kind in counts]
    if is_extreme.any():
        parts.append(f"{is_extreme.sum()} only at NaN, inf, overflow or empty inputs")
    return f"Not shown: {wording.count(len(rest), 'more finding')} ({', '.join(parts)})."
