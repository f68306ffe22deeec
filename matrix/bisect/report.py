"""Draft the two fields of PyTorch's bug form, and run whatever the draft quotes."""

import itertools
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from packaging.requirements import Requirement

from matrix.bisect import compiled
from matrix.bisect.narrowing import Narrowing
from matrix.bisect.trials import Seen, Trial, run_on
from matrix.builds import specs
from matrix.builds.index import configured_url
from matrix.builds.installing import with_extras
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.folders import atomic, scratch
from matrix.history import wording
from matrix.model import RIGHT, Kind, Result, Row, Verdict
from matrix.render.changes import intent
from matrix.render.terminal import say
from matrix.render.text import anonymous, code, fenced, table
from suites.benchmarks.case import Case
from suites.benchmarks.differences import KINK
from suites.benchmarks.expectation import Expectation
from suites.benchmarks.outcome import second_chance
from suites.benchmarks.program import IMPORTS, program
from suites.benchmarks.script import Ending

REPOSITORY = "https://github.com/pytorch/pytorch"

_TIMEOUT = 300  # seconds for a script of ours, such as collect_env
_LARGEST = 64  # elements that get an estimate
_DIFFERENCES = """
import json
def total():
    with torch.no_grad():
{forward}
        return (result * upstream).sum().item()
here, sides = total(), [[], []]
for values in [{wrt}]:
    values = values.data.view(-1)
    for at in range(len(values)):
        value = values[at].item()
        for side, step in zip(sides, (-1e-6, 1e-6)):
            step *= max(1, abs(value))
            values[at] = value + step
            side.append((total() - here) / step)
        values[at] = value
print(json.dumps(sides))
"""

LIMIT = 65_536  # characters in the form
# Each part has its share of it.
_SCRIPT, _ENVIRONMENT, _OUTPUT = LIMIT // 4, LIMIT // 5, LIMIT // 20
_ROWS, _CELL = 40, 200
_RULES = "https://docs.pytorch.org/docs/stable/notes/autograd.html#gradients-for-non-differentiable-functions"


@dataclass(frozen=True)
class Evidence:
    """What a report quotes, got by running it on the builds."""

    runs: dict[Build, Ending]  # of the reproducer
    environment: str | None
    differences: list[list[float]] | None  # from the left, and from the right
    # For a compiled case, whether each backend that was tried differs from eager mode.
    backends: dict[str, bool | None] | None = None

    @property
    def first_backend(self) -> str | None:
        return next((name for name, differs in (self.backends or {}).items() if differs), None)


@dataclass(frozen=True)
class Facts:
    """Everything that a draft is written from."""

    trial: Trial
    script: str
    rows: list[Row]  # every transition
    focus: Row | None  # the one that the report is about; None if the ends are alike
    sides: list[Build]
    affected: Build
    newest: Build
    persists: bool | None  # whether the newest behaves as the affected one; None if it wasn't run
    evidence: Evidence


def write_report(
    folder: Path, narrowing: Narrowing, rows: list[Row], newest: Build
) -> tuple[Path, list[str]]:
    """Write the draft and its reproducer. Return the draft, and what to know before filing it."""
    trial, telling = narrowing.trial, narrowing.telling
    focus = _focus(rows, trial.seen[telling[-1]].verdict)
    sides = [telling[0], telling[-1]]
    if focus:
        found = narrowing.transitions[rows.index(focus)]
        sides = [found.before, found.after]
    affected = sides[0] if focus and focus["kind"] == Kind.FIXED else sides[1]
    newest = max(newest, telling[-1], key=specs.version)
    if newest not in trial.seen and narrowing.can_afford(newest):
        narrowing.try_build(newest)
    persists = None
    if newest in trial.seen and trial.seen[newest].value is not None:
        persists = trial.persists(sides, affected, newest)

    script = trial.reproducer()
    text = script if isinstance(script, str) else script.read_text("utf-8-sig", "replace")
    evidence = _gather(trial, script, sides, affected)
    facts = Facts(trial, text, rows, focus, sides, affected, newest, persists, evidence)
    if anonymous(text) != text:
        say("The reproducer holds a path or a name of yours. Read it before you post.")
    for name, content in (("reproducer.py", text), ("report.md", _draft(facts))):
        with atomic(folder / name) as draft:
            draft.write_text(content, encoding="utf-8")
    said = [compiled.backends_told(evidence.backends)] if trial.target.is_compiled else []
    return folder / "report.md", [*said, *_reasons_not_to_file(facts)]


def _focus(rows: list[Row], newest_verdict: Verdict | None) -> Row | None:
    """Return the break that is still there, or else the last fix, or else the last change."""
    wanted = Kind.BROKE if newest_verdict in (Verdict.WRONG, None) else Kind.FIXED
    pressing = [row for row in rows if row["kind"] == wanted]
    return (pressing or rows)[-1] if rows else None


def _gather(trial: Trial, script: str | Path, sides: list[Build], affected: Build) -> Evidence:
    runs, environment, differences, backends = {}, None, None, None
    for build in dict.fromkeys([*sides, affected]):
        with trial.lab.open(build) as python:
            say(f"torch {build}: running the reproducer")
            # A case's limit leaves out the import of torch, which a reproducer has to do too.
            limit = second_chance(trial.lab.timeout) + _seconds_to_import(python)
            if trial.target.is_compiled:
                ending = compiled.run_script(trial, python, str(script), limit)
            else:
                ending = _run(python, script, limit)
            runs[build] = Ending(ending.status, anonymous(ending.output), anonymous(ending.error))
            if build == affected:
                environment = _environment(python)
                if case := trial.case_to_estimate():
                    differences = _differences(python, case, limit)
                if trial.target.is_compiled:
                    say(f"torch {build}: trying each backend")
                    backends = compiled.try_backends(trial, python, limit)
    return Evidence(runs, environment, differences, backends)


def _seconds_to_import(python: Interpreter) -> float:
    start = time.monotonic()
    _run(python, "import torch")
    return time.monotonic() - start


def _run(python: Interpreter, script: str | Path, timeout: float = _TIMEOUT) -> Ending:
    if isinstance(script, Path):
        return run_on(python, script, timeout, patient=False)
    with scratch() as folder:
        (folder / "reproducer.py").write_text(script, encoding="utf-8")
        return run_on(python, folder / "reproducer.py", timeout, patient=False)


def _environment(python: Interpreter) -> str | None:
    """Return the output of collect_env. It asks pip for the packages, so pip is lent to it."""
    needs = [Requirement("pip")] if python.managed else []
    try:
        with with_extras(python, needs, configured_url()) as lent:
            ending = _run(lent, "from torch.utils.collect_env import main\nmain()")
    except Unavailable as error:
        ending = Ending(1, "", str(error))
    if ending.status != 0:
        say(f"torch.utils.collect_env failed on {python}: {ending.error}")
    return anonymous(ending.output) if ending.status == 0 else None


def _differences(python: Interpreter, case: Case, timeout: float) -> list[list[float]] | None:
    """Estimate a gradient from differences of the forward pass, from the left and the right."""
    if case.order != 1 or sum(t.size for t in case.inputs if t.name in case.wrt) > _LARGEST:
        return None
    stages = program(case._replace(dtype="float64"), "cpu", several=True)
    forward = " " * 8 + stages.forward  # an expression of several lines is in brackets
    source = _DIFFERENCES.format(forward=forward, wrt=", ".join(case.wrt))
    ending = _run(python, "\n".join([IMPORTS, *stages[:-1], source]), timeout)
    return json.loads(ending.output.splitlines()[-1]) if ending.status == 0 else None


def _draft(facts: Facts) -> str:
    parts = [f"> **{reason}**" for reason in _reasons_not_to_file(facts)]
    under = f"[{facts.trial.target.execution}] " if facts.trial.target.is_compiled else ""
    parts += [
        f"# {code((under + _title(facts))[:250])}",
        "### 🐛 Describe the bug",
        *_reproducer(facts),
        *_values(facts),
        *(
            [compiled.backends_told(facts.evidence.backends)]
            if facts.trial.target.is_compiled
            else []
        ),
        _by_version(facts.trial),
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


def _reasons_not_to_file(facts: Facts) -> list[str]:
    trial, verdict = facts.trial, facts.trial.seen[facts.affected].verdict
    is_right_now = (
        facts.persists is False and facts.trial.seen[facts.newest].verdict != Verdict.WRONG
    )
    reasons = []
    if facts.focus and facts.focus["kind"] == Kind.FIXED and facts.persists is not True:
        reasons.append(f"Don't file this: it was already fixed, in {facts.focus['after']}.")
    elif is_right_now:
        reasons.append(f"Don't file this: it is already gone from {facts.newest}.")
    for thread in trial.threads(facts.sides[0], facts.sides[-1]):
        if thread.intended and not reasons and trial.is_built_in and verdict != Verdict.WRONG:
            reasons.append(f"Don't file this: it is known to be intended. See {thread.url}")
        elif thread.intended and not reasons and not trial.is_built_in:
            reasons.append(f"This may be intended. Read {thread.url} before you file it.")
    backends, is_unlike_eager = facts.evidence.backends, bool(facts.evidence.first_backend)
    if backends and backends.get(trial.target.execution) is False:
        reasons.append("Don't file this against torch.compile: eager mode does the same.")
    if verdict == Verdict.UNSPECIFIED and is_unlike_eager:
        reasons.append("This may not count as a bug: it is unlike eager mode, but breaks no rule.")
    elif verdict == Verdict.UNSPECIFIED:
        reasons.append("Don't file this as a bug: PyTorch's rules leave the value here open.")
    elif verdict in RIGHT and trial.is_built_in:
        how = "the right answer" if verdict == Verdict.OK else "a valid subgradient"
        reasons.append(f"Don't file this as a bug: {facts.affected} gives {how}.")
    elif not (facts.focus or is_unlike_eager) and verdict != Verdict.WRONG:
        reasons.append("Nothing changed in this range, and no value is known to be wrong.")
    if facts.focus and facts.focus["kind"] == "faster":
        reasons.append("Don't file this: it got faster.")
    return reasons


def _expected(facts: Facts) -> Expectation | None:
    """Return the right answer, with the values that the affected build's own probe gave."""
    seen = facts.trial.seen[facts.affected].value
    return seen.held_to(facts.trial.expected) if isinstance(seen, Result) else facts.trial.expected


def _title(facts: Facts) -> str:
    case = facts.trial.case
    if facts.focus:
        return f"{facts.focus['sentence']}, from {facts.focus['before']} to {facts.focus['after']}"
    right = wording.right(_expected(facts))
    subject = wording.subject(case) if case else facts.trial.name
    due = f", and it should be {right}" if right else ""
    return f"{subject}: {facts.trial.seen[facts.affected].said}{due}"


def _reproducer(facts: Facts) -> list[str]:
    if len(facts.script) > _SCRIPT:
        shown = (
            "The reproducer is too long for the form. Put `reproducer.py` in a gist, and link it."
        )
    else:
        shown = fenced(facts.script, "python")
    parts = [shown]
    if packages := [code(each.name) for each in facts.trial.lab.packages]:
        parts.append(f"It needs {', '.join(packages)} too.")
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
    case, expected, seen = facts.trial.case, _expected(facts), facts.trial.seen[facts.affected]
    parts = [f"**Observed** on {code(str(facts.affected))}: {code(seen.said[:1000])}"]
    if case and expected:
        right = wording.right(expected, 7, 64)
        value = f"{wording.slope_name(case)} {code(right)}. " if right else "no value. "
        is_by_rule = not case.probed and expected.rule not in ("user", "documented")
        source = f" ([PyTorch's rules]({_RULES}))" if is_by_rule else ""
        if expected.rule == KINK:
            value = "no single value. "
        reason = "This is the reporter's own expectation." if case.own else expected.reason
        parts.append(f"**Expected**: {value}{reason}{source}")
    elif differences := facts.evidence.differences:
        left, right = (code(wording.listed(side, 5, 64)) for side in differences)
        parts.append(
            "**Expected**: no exact value is known. As an estimate only, one-sided differences in "
            f"float64, with a step of 1e-6, give {left} from the left and {right} from the right."
        )
    return parts


def _by_version(trial: Trial) -> str:
    """Return a table of what each measured build did, on each target."""
    every = sorted([trial, *trial.on_other_targets()], key=lambda each: each.target)
    by_device = {str(each.target): each.seen for each in every}
    if trial.case:
        by_device |= {name: {} for name in {"cpu", "cuda"} - {t.target.device for t in every}}
    rows: list[Sequence[str]] = []
    for device, seen in by_device.items():
        cells = {build: _cell(seen[build]) for build in sorted(seen, key=specs.version)}
        for (said, verdict), run in itertools.groupby(cells, cells.__getitem__):
            first, *others = run
            builds = (
                f"{first} to {others[-1]} ({len(others) + 1} measured)" if others else str(first)
            )
            rows.append([code(builds), code(device), code(said), verdict])
        if not seen:
            rows.append(["", code(device), "not run", ""])
    return table(["Versions", "Device", "Behaviour", "Verdict"], rows[-_ROWS:])


def _cell(seen: Seen) -> tuple[str, str]:
    said = seen.said if seen.value else seen.said.partition(":")[0]
    return said[:_CELL], seen.verdict or ""


def _newest(facts: Facts) -> str:
    answers = {True: "still does this", False: "doesn't do this", None: "wasn't tried"}
    return f"The newest build, {code(str(facts.newest))}, {answers[facts.persists]}."


def _related(facts: Facts) -> list[str]:
    trial = facts.trial
    how = ["compile"] if trial.target.is_compiled else []
    words = " ".join([*trial.ops[:3], *how, trial.symptom])
    lines = [f"- [Search for duplicates]({REPOSITORY}/issues?{urlencode({'q': words})})"]
    doubt = "Known" if trial.is_built_in else "Perhaps related"
    lines += [
        f"- {doubt}, {intent(thread)}: {thread.url}. {thread.note}"
        for thread in trial.threads(facts.sides[0], facts.sides[-1])[:10]
    ]
    return ["\n".join(lines)]
