"""The record of each night, which is also the job's memory of what it has announced."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

import pyarrow as pa
from packaging.version import Version

from matrix.builds.dates import date_of
from matrix.history import wording
from matrix.store.schema import TABLES
from matrix.store.store import Store

DEVICES_DIFFER = "device-dependent"
SPEEDS = ("slower", "faster")
_JOB_DAYS, _NIGHTLY_DAYS, _RELEASE_DAYS = 2, 4, 90  # after which each is overdue


@dataclass(frozen=True)
class Finding:
    """One operator's changes between two builds; or, in a flood, those of all."""

    kind: str
    device: str
    hardware: str
    before: str
    after: str
    case: str  # the leading one
    dtype: str
    sentence: str
    ops: list[str]
    revisions: list[str]
    recovery: bool  # it undoes a finding that was announced
    confirmed: bool  # both builds were run again


@dataclass(frozen=True)
class Night:
    measured: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # for lack of time
    failures: list[str] = field(default_factory=list)
    against_release: list[str] = field(default_factory=list)
    newest: str | None = None  # the newest nightly on the index
    findings: list[Finding] = field(default_factory=list)
    date: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def outcome(self) -> str:
        if self.failures:
            return "failed"
        if self.findings:
            return "recovered" if all(each.recovery for each in self.findings) else "findings"
        return "quiet" if self.measured else "no new build"


def add(store: Store, night: Night) -> None:
    rows = pa.Table.from_pylist([asdict(night)], TABLES["nights"])
    store.add_table("nights", f"{night.date:%Y-%m-%d}", rows)


def read(store: Store) -> list[Night]:
    """Oldest first."""
    rows = {row["date"]: row for row in store.table("nights").to_pylist()}
    return [
        Night(**row | {"findings": [Finding(**each) for each in row["findings"]]})
        for row in rows.values()
    ]


def staleness(nights: list[Night], last_measured: datetime | None, now: datetime) -> list[str]:
    """Why the data may be out of date."""
    if not nights:
        days = (now - last_measured).days if last_measured else 0
        said = f"Nothing has been measured for {days} days, so newer releases may be missing."
        return [said] * (days > _RELEASE_DAYS)
    last, warnings = nights[-1], []
    if (days := (now - last.date).days) >= _JOB_DAYS:
        warnings.append(f"The nightly job last ran {days} days ago. Check its schedule.")
    if last.failures:
        warnings.append(f"The last night had {wording.count(len(last.failures), 'failure')}.")
    newest = max((Version(night.newest) for night in nights if night.newest), default=None)
    if newest and (days := (now.date() - date_of(newest)).days) >= _NIGHTLY_DAYS:
        warnings.append(f"The newest nightly that was seen, {newest}, is {days} days old.")
    return warnings
