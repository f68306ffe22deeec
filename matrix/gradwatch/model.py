"""The types that the rest of gradwatch shares. docs/glossary.md explains their words."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from packaging.version import Version

from gradwatch_suites.core.case import EAGER, Case
from gradwatch_suites.core.expectation import Expectation
from gradwatch_suites.core.finite_differences import resolved
from gradwatch_suites.core.judge import judge
from gradwatch_suites.core.outcome import SHORTEST_HANG, Outcome

Row = dict[str, Any]

# The columns of a stored or derived table that hold a Target, and those that hold a BuildId.
TARGET = ["device", "hardware", "execution"]
BUILD = ["version", "build", "commit"]
# Results that agree in these columns may stand in for each other, whatever their hardware.
ON_ANY_HARDWARE = ["device", "execution"]

# MKL takes other kernels on AMD's CPUs, and singular matrices then give other results. So if a
# row's `cpu` starts with this name, its `hardware` ends with the name.
AMD = "AMD"

# In a build's name, this precedes the digest of its files. A stock install has none.
EDITED = "files"
# What PyTorch's own wheels have after the + in their version, if anything.
_OFFICIAL_VARIANT = re.compile(r"(cpu|cu\d+|rocm[\d.]+|xpu)(\.cxx11\.abi|\.with\.pypi\.cudnn)?")


class _Word(str, Enum):
    """A word that is stored and printed as its plain text. Python 3.9 has no StrEnum."""

    def __str__(self) -> str:
        return str(self.value)


class Status(_Word):
    """How a run of a case ended."""

    RAN = "ran"
    RAISED = "raised"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    UNSTABLE = "unstable"  # the build disagreed with itself
    UNSUPPORTED = "unsupported"  # the build lacks the operator, an argument or the dtype


class Verdict(_Word):
    """How an outcome compares with the right answer."""

    OK = "ok"
    OFF_RULE = "off-rule"  # a valid subgradient, but not the one that PyTorch's rule picks
    UNSPECIFIED = "unspecified"  # no rule gives a value
    WRONG = "wrong"


class Kind(_Word):
    """What a change of behaviour amounts to. The most pressing kind comes first."""

    BROKE = "broke"
    FIXED = "fixed"
    CHANGED = "changed"
    RANDOM = "random"  # one seed gives other numbers
    REMOVED = "removed"
    ADDED = "added"


KINDS = [kind.value for kind in Kind]
API_CHANGED, API_REMOVED = "api-changed", "api-removed"  # kinds of change to a name, not to a case
RANGE = "range"  # the kind of a change to a range of values in which a gradient fails
RIGHT = (Verdict.OK, Verdict.OFF_RULE)


class Target(NamedTuple):
    """Where and how a case ran. Builds are compared with each other on one target."""

    device: str  # cpu or cuda
    hardware: str  # the GPU's model, or the CPU's architecture, vector width and maker
    execution: str = EAGER  # or the backend of torch.compile

    @classmethod
    def of(cls, row: Any) -> Target:
        """Return the target that a row's columns name."""
        return cls(*(row[name] for name in TARGET))

    def columns(self) -> dict[str, str]:
        """Return the target as the cells of a row."""
        return {name: getattr(self, name) for name in TARGET}

    @property
    def is_compiled(self) -> bool:
        return self.execution != EAGER

    @property
    def on_any_hardware(self) -> Target:
        """Return the device and the execution alone."""
        return self._replace(hardware="")

    def __str__(self) -> str:
        where = f"{self.device} ({self.hardware})" if self.hardware else self.device
        return f"{where} under {self.execution}" if self.is_compiled else where


class BuildId(NamedTuple):
    """The identity of a build of torch. Two builds are the same when all three fields are equal."""

    version: str  # as people say it: 2.14.0
    build: str  # torch.__version__: 2.14.0+cu130
    commit: str  # empty for 1.0, which records none

    @classmethod
    def of(cls, row: Any, prefix: str = "") -> BuildId:
        """Return the build that a row's columns name. The prefix `base_` gives a baseline's."""
        return cls(*(row[prefix + name] for name in BUILD))

    @property
    def is_patched(self) -> bool:
        """Say whether the build has a release's or nightly's number, but isn't PyTorch's wheel."""
        return self.is_built_locally and Version(self.version).pre is None

    @property
    def is_built_locally(self) -> bool:
        """Say whether the build's name is one that no wheel of PyTorch's has."""
        variant = self.build.partition("+")[2]
        return bool(variant) and not _OFFICIAL_VARIANT.fullmatch(variant)

    def is_called(self, name: str) -> bool:
        """Say whether a name is this build's, with the digest of its files or without."""
        return name in (self.build, re.sub(rf"[.+]{EDITED}\w+$", "", self.build))

    @property
    def source_code(self) -> tuple[str, str]:
        """Return the version and commit, which the wheels for all devices have in common."""
        return self.version, self.commit

    def label(self, among: Iterable[BuildId]) -> str:
        """Return the shortest name that tells this build from some others, and from a release."""
        rivals = [other for other in among if other.version == self.version and other != self]
        if any(other.build == self.build for other in rivals):
            return f"{self.build} {self.commit[:7]}"
        return self.build if rivals or self.is_patched else self.version

    def stands_for(self, requested: Version | BuildId) -> bool:
        """Say whether this is the requested build. A bare version means any official wheel."""
        if isinstance(requested, BuildId):
            return self == requested
        return self.version == str(requested) and not self.is_patched


@dataclass(frozen=True)
class MeasuredBuild:
    """One build on one target, as the published history or the user's own runs have it."""

    id: int  # valid only within one History
    identity: BuildId
    target: Target
    published: bool
    label: str  # the shortest name that tells this build from the others
    previous: str | None  # the version before it on its index
    observed: int  # how many cases it ran
    date: datetime  # of its newest observation

    def __hash__(self) -> int:
        return self.id

    @cached_property
    def version(self) -> Version:
        return Version(self.identity.version)

    def follows(self, other: MeasuredBuild) -> bool:
        """Say whether no release lies between the other build and this one."""
        return self.previous == other.identity.version


@dataclass(frozen=True)
class Series:
    """The builds of one target, oldest first. Each build is compared with the build before it."""

    name: str
    target: Target
    builds: Sequence[MeasuredBuild]

    @property
    def published(self) -> bool:
        return self.builds[0].published


@dataclass(frozen=True)
class TrackedCase:
    """A case that a history holds, with its right answer if it has one."""

    id: int  # valid only within one History
    case: Case
    expected: Expectation | None
    superseded: bool  # whether it is a user's case that has been edited since


class Result(NamedTuple):
    """An outcome with its verdict, the reason for the verdict, and its flags."""

    outcome: Outcome
    verdict: Verdict | None
    reason: str | None
    flags: list[str]

    @classmethod
    def of(cls, outcome: Outcome, expected: Expectation | None) -> Result:
        """Judge an outcome, and leave its flags out."""
        verdict, reason = judge(expected, outcome)
        return cls(outcome, Verdict(verdict) if verdict else None, reason, [])

    def resolved_expectation(self, expected: Expectation | None) -> Expectation | None:
        """Return the case's expectation, filled in from this build's finite differences."""
        return expected and resolved(expected, self.outcome.probe)

    @property
    def status(self) -> Status:
        return Status(self.outcome.status)

    @property
    def is_conclusive(self) -> bool:
        """Say whether the result is steady, and the build supports the case."""
        return self.is_steady and self.status != Status.UNSUPPORTED

    @property
    def is_steady(self) -> bool:
        """Say whether the result can be compared with another build's.

        A time-out under a short limit can't be, and neither can an unstable result, unless it is
        wrong.
        """
        if self.status == Status.UNSTABLE:
            return self.verdict == Verdict.WRONG  # then every one of its runs is wrong
        return not self.outcome.gave_up_before(SHORTEST_HANG)


class Change(NamedTuple):
    """A difference in one case between two builds, with what is needed to tell a person of it."""

    case: str
    op: str
    dtype: str
    target: Target
    kind: Kind
    before: str  # the builds' labels
    after: str
    adjacent: bool  # no release lies between the two
    impact: str
    sentence: str
    error: str | None  # what the second build gives, if it stops a case that ran
    own: bool  # the case is a user's
    superseded: bool  # the case is a user's, and has been edited since
    also_on: str  # any other hardware that shows the same change
    issues: tuple[UpstreamIssue, ...]
    tally: str = ""  # for a finding's first change, the finding's counts: "2 broke, 8 fixed"


@dataclass(frozen=True)
class UpstreamIssue:
    """An issue or a pull request at PyTorch, and the cases that it is about."""

    url: str
    cases: tuple[str, ...]  # names, in which * stands for any text
    note: str
    release: str | None = None  # the release that changed the cases; None if it is about no change
    intended: bool | None = None  # None where the issue doesn't say
    undone: bool = False  # the issue is cited for a downgrade, which takes its change back


def version_of(label: str) -> Version:
    """Return the version in a build's label, such as 2.14.0 in "2.14.0+cu130 1a2b3c4"."""
    return Version(Version(label.split()[0]).public)
