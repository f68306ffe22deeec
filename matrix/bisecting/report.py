"""A draft for the two fields of PyTorch's bug form. It is never posted."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from matrix.bisecting.answer import REPOSITORY, Question
from matrix.bisecting.evidence import Evidence
from matrix.bisecting.trial import Seen
from matrix.builds import specs
from matrix.builds.specs import Build
from matrix.history import wording
from matrix.questions import upstream
from matrix.store.rows import Row
from matrix.writing.text import code, fenced, table
from suites.benchmarks.judge import Expectation
from suites.benchmarks.script import Ending

LIMIT = 65_536  # characters in the form
# Each part has its share of it.
_SCRIPT, _ENVIRONMENT, _OUTPUT = LIMIT // 4, LIMIT // 5, LIMIT // 20
_ROWS, _CELL = 40, 200
_RULES = "https://docs.pytorch.org/docs/stable/notes/autograd.html#gradients-for-non-differentiable-functions"


@dataclass(frozen=True)
class Facts:
    question: Question
    expected: Expectation | None
    script: str
    packages: list[str]
    rows: list[Row]  # every transition
    focus: Row | None  # the one that the report is about; None if the ends are alike
    sides: list[Build]
    affected: Build
    newest: Build
    persists: bool | None  # whether the newest behaves as the affected one; None if it wasn't run
    seen: Mapping[Build, Seen]
    by_device: Mapping[str, Mapping[Build, Seen]]
    evidence: Evidence


def draft(facts: Facts) -> str:
    parts = [f"> **{reason}**" for reason in reasons_not_to_file(facts)]
    parts += [
        f"# {code(_title(facts)[:250])}",
        "### 🐛 Describe the bug",
        *_reproducer(facts),
        *_values(facts),
        _by_version(facts.by_device),
        _newest(facts),
        *(
            f"{code(wording.when(row))}, {code(row['sentence'][:_CELL])}. Commits: {row['compare']}"
            for row in facts.rows[-10:]
        ),
        *_related(facts),
        "### Versions",
    ]
    environment = facts.evidence.environment
    missing = "Not collected. Run `python -m torch.utils.collect_env` on the affected build."
    return (
        "\n\n".join([*parts, fenced(environment[:_ENVIRONMENT]) if environment else missing]) + "\n"
    )


def reasons_not_to_file(facts: Facts) -> list[str]:
    question, verdict = facts.question, facts.seen[facts.affected].verdict
    is_right_now = facts.persists is False and facts.seen[facts.newest].verdict != "wrong"
    reasons = []
    if facts.focus and facts.focus["kind"] == "fixed" and facts.persists is not True:
        reasons.append(f"Don't file this: it was already fixed, in {facts.focus['after']}.")
    elif is_right_now:
        reasons.append(f"Don't file this: it is already gone from {facts.newest}.")
    for thread in question.threads(facts.sides[0], facts.sides[-1]):
        if thread.intended and not reasons and question.is_built_in and verdict != "wrong":
            reasons.append(f"Don't file this: it is known to be intended. See {thread.url}")
        elif thread.intended and not reasons and not question.is_built_in:
            reasons.append(f"This may be intended. Read {thread.url} before you file it.")
    if verdict == "unspecified":
        reasons.append("Don't file this as a bug: PyTorch's rules leave the value here open.")
    elif verdict in ("ok", "off-rule") and question.is_built_in:
        how = "the right answer" if verdict == "ok" else "a valid subgradient"
        reasons.append(f"Don't file this as a bug: {facts.affected} gives {how}.")
    elif not facts.focus and verdict != "wrong":
        reasons.append("Nothing changed in this range, and no value is known to be wrong.")
    if facts.focus and facts.focus["kind"] == "faster":
        reasons.append("Don't file this: it got faster.")
    return reasons


def _title(facts: Facts) -> str:
    case = facts.question.case
    if facts.focus:
        return f"{facts.focus['sentence']}, from {facts.focus['before']} to {facts.focus['after']}"
    right = wording.right(facts.expected)
    subject = wording.subject(case) if case else facts.question.name
    due = f", and it should be {right}" if right else ""
    return f"{subject}: {facts.seen[facts.affected].said}{due}"


def _reproducer(facts: Facts) -> list[str]:
    needs = [f"It needs {', '.join(map(code, facts.packages))} too."] * bool(facts.packages)
    if len(facts.script) > _SCRIPT:
        shown = (
            "The reproducer is too long for the form. Put `reproducer.py` in a gist, and link it."
        )
    else:
        shown = fenced(facts.script, "python")
    parts = [shown, *needs]
    for build, ending in facts.evidence.runs.items():
        parts += [f"On torch {code(str(build))} it {_ended(ending)}", fenced(_printed(ending))]
    return parts


def _ended(ending: Ending) -> str:
    if ending.status == 0:
        return "prints:"
    if ending.status is None:
        return "hangs:"
    return (
        f"dies of signal {-ending.status}:" if ending.status < 0 else f"exits with {ending.status}:"
    )


def _printed(ending: Ending) -> str:
    output = ending.output.strip()
    cut = output if len(output) <= _OUTPUT else f"{output[:_OUTPUT]}\n(cut short)"
    return "\n".join(filter(None, [cut, ending.error])) or "(no output)"


def _values(facts: Facts) -> list[str]:
    case, expected, seen = facts.question.case, facts.expected, facts.seen[facts.affected]
    parts = [f"**Observed** on {code(str(facts.affected))}: {code(seen.said[:1000])}"]
    if case and expected:
        right = wording.right(expected, 7, 64)
        value = f"{wording.slope_name(case)} {code(right)}. " if right else "no value. "
        source = (
            "" if expected.rule in ("user", "documented") else f" ([PyTorch's rules]({_RULES}))"
        )
        reason = "This is the reporter's own expectation." if case.own else expected.reason
        parts.append(f"**Expected**: {value}{reason}{source}")
    elif differences := facts.evidence.differences:
        left, right = (code(wording.listed(side, 5, 64)) for side in differences)
        parts.append(
            "**Expected**: no exact value is known. As an estimate only, one-sided differences in "
            f"float64, with a step of 1e-6, give {left} from the left and {right} from the right."
        )
    return parts


def _by_version(by_device: Mapping[str, Mapping[Build, Seen]]) -> str:
    rows: list[Sequence[str]] = []
    for device, seen in by_device.items():
        cells = {build: _cell(seen[build]) for build in sorted(seen, key=specs.version)}
        for (said, verdict), run in itertools.groupby(cells, cells.__getitem__):
            first, *others = run
            builds = (
                f"{first} to {others[-1]} ({len(others) + 1} measured)" if others else str(first)
            )
            rows.append([code(builds), code(device), code(said), verdict])
        rows += [["", code(device), "not run", ""]] * (not seen)
    return table(["Versions", "Device", "Behaviour", "Verdict"], rows[-_ROWS:])


def _cell(seen: Seen) -> tuple[str, str]:
    said = seen.said if seen.value else seen.said.partition(":")[0]
    return said[:_CELL], seen.verdict or ""


def _newest(facts: Facts) -> str:
    answers = {True: "still does this", False: "doesn't do this", None: "wasn't tried"}
    return f"The newest build, {code(str(facts.newest))}, {answers[facts.persists]}."


def _related(facts: Facts) -> list[str]:
    question = facts.question
    words = " ".join([*question.ops[:3], "slow" if question.is_speed else "gradient"])
    lines = [f"- [Search for duplicates]({REPOSITORY}/issues?{urlencode({'q': words})})"]
    doubt = "Known" if question.is_built_in else "Perhaps related"
    lines += [
        f"- {doubt}, {upstream.meaning(thread.intended)}: {thread.url}. {thread.note}"
        for thread in question.threads(facts.sides[0], facts.sides[-1])[:10]
    ]
    return ["\n".join(lines)]
