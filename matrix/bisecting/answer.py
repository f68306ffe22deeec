"""What a search found, as rows and as words."""

from dataclasses import dataclass

from matrix.bisecting.narrowing import Narrowing, Transition
from matrix.bisecting.trial import Trial
from matrix.builds import specs
from matrix.builds.specs import Build
from matrix.history import wording
from matrix.questions import upstream
from matrix.questions.upstream import Thread
from matrix.store.rows import Row
from suites.benchmarks.case import Case

REPOSITORY = "https://github.com/pytorch/pytorch"


@dataclass(frozen=True)
class Question:
    """What is bisected, whichever kind of trial does it."""

    name: str
    case: Case | None
    ops: list[str]
    device: str
    hardware: str
    is_speed: bool = False

    def threads(self, before: Build, after: Build) -> list[Thread]:
        if self.is_speed:
            return []
        return upstream.between(self.case, self.ops, specs.version(before), specs.version(after))

    @property
    def is_built_in(self) -> bool:
        """If not, a thread is only known to be about the same operator in the same release."""
        return self.case is not None and not self.case.own

    @property
    def may_be_published(self) -> bool:
        """Then what is stored can answer it, and nothing need be run."""
        return self.is_built_in and not self.is_speed


def row_of(question: Question, trial: Trial, found: Transition, repeated: bool) -> Row:
    before, after = trial.seen[found.before], trial.seen[found.after]
    its_kind, sentence = trial.change(found.before, found.after)
    revisions = [revision_of(trial, build) for build in (found.before, found.after)]
    return {
        "case": question.name,
        "op": question.case and question.case.op,
        "dtype": question.case and question.case.dtype,
        "device": question.device,
        "hardware": question.hardware,
        "kind": its_kind,
        "before": str(found.before),
        "after": str(found.after),
        "adjacent": after.previous == str(specs.version(found.before)),
        "sentence": sentence,
        "verdict_before": before.verdict,
        "verdict_after": after.verdict,
        "commit_before": before.commit or None,
        "commit_after": after.commit or None,
        "compare": f"{REPOSITORY}/compare/{'...'.join(revisions)}",
        "skipped": list(map(str, found.skipped)),
        "repeated": repeated,
        "upstream": [thread.url for thread in question.threads(found.before, found.after)],
    }


def revision_of(trial: Trial, build: Build) -> str:
    """Its commit, or its tag where it records none. A stored text gets no further unchecked."""
    commit = trial.seen[build].commit
    is_hash = len(commit) >= 7 and not commit.strip("0123456789abcdef")
    return commit if is_hash else f"v{specs.version(build)}"


def lines_of(question: Question, row: Row, found: Transition) -> list[str]:
    lines = [wording.step(row), f"  {row['kind']:<8}{row['sentence']}"]
    details = [f"commits {row['commit_before'] or 'unknown'} to {row['commit_after'] or 'unknown'}"]
    details.append(row["compare"])
    if found.skipped:
        details.append(
            f"The range is this wide because these told nothing: {', '.join(row['skipped'])}"
        )
    for thread in question.threads(found.before, found.after):
        doubt = "" if question.is_built_in else "perhaps related, "
        details += [f"{doubt}{upstream.meaning(thread.intended)}: {thread.url}", thread.note]
    return lines + [f"{'':10}{detail}" for detail in details]


def caveats(narrowing: Narrowing) -> list[str]:
    telling, said = narrowing.telling, []
    first, last = telling[0], telling[-1]
    if not narrowing.transitions:
        ends = (
            f"torch {first} and {last} behave alike"
            if first != last
            else f"Only torch {last} could be tried"
        )
        said.append(f"{ends}: {narrowing.trial.seen[last].said}.")
    for end, nearest in ((narrowing.builds[0], first), (narrowing.builds[-1], last)):
        if end != nearest:
            cause = narrowing.trial.seen[end].said.splitlines()[0].rstrip(".")
            said.append(f"torch {end} told nothing ({cause}), so the search ends at {nearest}.")
    start, end_version = specs.version(first), specs.version(last)
    hidden = [b for b in narrowing.unmeasured if start < specs.version(b) < end_version]
    if hidden:
        builds = wording.count(len(hidden), "unmeasured build")
        what = "more transitions" if narrowing.transitions else "a change that came and went"
        said.append(f"The {builds} in the range could hide {what}.")
    return said
