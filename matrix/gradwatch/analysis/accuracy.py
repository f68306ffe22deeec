"""Follow the ranges in which a gradient fails from build to build.

Builds are compared only within a line: the published builds or the user's, on one kind of hardware.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import pandas as pd
from packaging.version import Version

from gradwatch.analysis import snapshots
from gradwatch.analysis.error_maps import ErrorMap, MapKey, changes_between
from gradwatch.analysis.snapshots import DerivedTables, Snapshot
from gradwatch.model import BUILD, RANGE, BuildId, Row
from gradwatch.store.store import Store
from gradwatch_suites.accuracy import regions
from gradwatch_suites.accuracy.functions import FUNCTIONS, revisions_of
from gradwatch_suites.accuracy.levels import KINDS

_BUILD = [*BUILD, "hardware", "previous"]
_CHANGES = {
    **dict.fromkeys(("op", "expr", "revision", "dtype", "kind", "failure", "sentence"), "str"),
    **dict.fromkeys(("before", "after", "device", "hardware", "execution"), "str"),
    **dict.fromkeys(("appears", "adjacent", "published"), "bool"),
    **dict.fromkeys(("upstream_gradient", "remoteness", "at_x", "at_y"), "float64"),
    "order": "int64",
}

Maps = dict[MapKey, ErrorMap]


class SweptBuild(NamedTuple):
    """A build that was swept on one kind of hardware."""

    identity: BuildId
    hardware: str
    previous: str | None  # the release before it
    published: bool

    @property
    def label(self) -> str:
        return self.identity.build if self.identity.is_patched else self.identity.version

    @property
    def line(self) -> tuple[bool, str]:
        return self.published, self.hardware


class Accuracy:
    """The maps of a store, and the ranges and changes that follow from them."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def snapshots(self) -> list[Snapshot]:
        """Return the builds and the changes of the published lines, and then of the user's."""
        return [self._snapshot(published) for published in (True, False)]

    def _snapshot(self, published: bool) -> Snapshot:
        files = self._store.of_origin(published)

        def derive(base: Snapshot | None, new: Store) -> DerivedTables:
            rows = files.read("accuracy", _BUILD).drop_duplicates([*BUILD, "hardware"], keep="last")
            builds = rows.sort_values("version", key=lambda v: v.map(Version), kind="stable")[
                _BUILD
            ]
            steps = _steps(files, _builds_in(builds, published))
            self._store.damaged.update(files.damaged)
            new.damaged.update(files.damaged)
            return DerivedTables({"builds": builds, "steps": steps})

        name = "accuracy" if published else "own-accuracy"
        return snapshots.up_to_date(name, files, ["accuracy"], derive, [__name__])

    @cached_property
    def builds(self) -> list[SweptBuild]:
        """Return the published builds and then the user's, each oldest first."""
        published, own = (each["builds"] for each in self.snapshots)
        return _builds_in(published, True) + _builds_in(own, False)

    def steps(self, ops: Collection[str] | None = None) -> pd.DataFrame:
        """Return the changes between neighbours, but none of the user's that only repeats one."""
        rows = pd.concat([each["steps"] for each in self.snapshots], ignore_index=True)
        rows = rows.drop_duplicates(
            ["revision", "dtype", "order", "failure", "appears", "before", "after"]
        )
        return rows if ops is None else rows[rows["op"].isin(list(ops))]

    def maps(
        self, builds: Sequence[SweptBuild], revisions: Collection[str], dtypes: Collection[str] = ()
    ) -> dict[SweptBuild, Maps]:
        """Return each build's maps of some functions. What a build couldn't run has no map."""
        found: dict[SweptBuild, Maps] = {}
        for published in {each.published for each in builds}:
            chosen = [each for each in builds if each.published == published]
            found |= _read(self._store.of_origin(published), chosen, revisions, dtypes)
        return found

    def pair(self, first: Version | BuildId, second: Version | BuildId) -> list[SweptBuild]:
        """Return two builds from one line, or from one kind of hardware, or else none."""
        sides = (
            [b for b in self.builds if b.identity.stands_for(each)] for each in (first, second)
        )
        pairs = [[a, b] for a, b in itertools.product(*sides) if a.hardware == b.hardware]
        return min(pairs, key=lambda each: each[0].line != each[1].line, default=[])

    def between(
        self, first: Version | BuildId, second: Version | BuildId, ops: Collection[str] | None
    ) -> pd.DataFrame | None:
        """Return the changes from one build to another, or None unless both were swept."""
        revisions, pair = set(revisions_of(ops)), self.pair(first, second)
        if not revisions:
            return _table([])
        if not pair:
            return None
        before, after = pair
        if before.published and after.published:  # then only what ever changed can differ
            steps = self.snapshots[0]["steps"]
            low, high = sorted(Version(each.identity.version) for each in pair)
            inside = [each for each in steps["after"].unique() if low < Version(each) <= high]
            steps = steps[steps["after"].isin(inside) & steps["revision"].isin(revisions)]
            if after.previous == before.identity.version or steps.empty:
                return steps[steps["adjacent"]]  # of any other, the first build has no map
            changed = set(steps[["revision", "dtype", "order"]].itertuples(False, None))
            maps = self.maps(pair, set(steps["revision"]))
            maps[after] = {key: each for key, each in maps[after].items() if key[:3] in changed}
        elif not all((maps := self.maps(pair, revisions)).values()):
            return None
        return _table(changes_of(before, after, maps))

    def ranges(self, ops: Collection[str] | None, keys: Collection[MapKey] = ()) -> list[Row]:
        """Return each range with its first and last build, the lasting and likeliest first.

        Finding ranges is slow, so `keys` can narrow the search to some of the operators' maps.
        """
        maps, rows = self.maps(self.builds, {key.revision for key in keys} or revisions_of(ops)), []
        for builds in _lines(self.builds):
            for key in keys or dict.fromkeys(key for build in builds for key in maps[build]):
                ran = [(build, maps[build][key]) for build in builds if key in maps[build]]
                rows += [row for kind in KINDS for row in _followed(ran, kind)]
        return sorted(rows, key=lambda row: (row["yours"], not row["lasts"], row["remoteness"]))

    def nearest(self, version: Version | None) -> SweptBuild | None:
        """Return the published build of a version or else the one before, by default the newest."""
        builds = [each for each in self.builds if each.published] or self.builds
        older = [b for b in builds if version is None or Version(b.identity.version) <= version]
        return older[-1] if older else None


def changes_of(before: SweptBuild, after: SweptBuild, maps: Mapping[SweptBuild, Maps]) -> list[Row]:
    """Return the changes between two builds, each under the first upstream gradient to show it."""
    found: dict[tuple[object, ...], Row] = {}
    for key in sorted(maps[before].keys() & maps[after].keys(), key=lambda k: (k.upstream != 1, k)):
        for row in changes_between(maps[before][key], maps[after][key]):
            found.setdefault((*key[:3], row["failure"], row["appears"]), row)
    shared = {
        "kind": RANGE,
        "before": before.label,
        "after": after.label,
        "adjacent": after.previous == before.identity.version,
        "published": after.published,
        **{"device": "cpu", "hardware": after.hardware, "execution": "eager"},
    }
    return sorted((row | shared for row in found.values()), key=lambda row: row["remoteness"])


def maps_in(rows: Sequence[Row]) -> Maps:
    """Return the maps among some rows of the store's table."""
    keys = (MapKey(*(row[name] for name in MapKey._fields)) for row in rows)
    pairs = zip(keys, rows, strict=True)
    return {
        key: ErrorMap(key, row["levels"], row["examples"] or ())
        for key, row in pairs
        if row.get("levels")
    }


def _read(
    store: Store,
    builds: Sequence[SweptBuild],
    revisions: Collection[str],
    dtypes: Collection[str] = (),
) -> dict[SweptBuild, Maps]:
    wanted = {"revision": revisions, "version": {each.identity.version for each in builds}}
    rows = store.current(
        "accuracy", ["levels", "examples"], **wanted | ({"dtype": dtypes} if dtypes else {})
    )
    by_build: dict[tuple[BuildId, str], list[Row]] = {}
    for row in rows.drop_columns("date").to_pylist():
        by_build.setdefault((BuildId.of(row), row["hardware"]), []).append(row)
    return {build: maps_in(by_build.get(build[:2], [])) for build in builds}


def _builds_in(table: pd.DataFrame, published: bool) -> list[SweptBuild]:
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return [
        SweptBuild(BuildId.of(row), row["hardware"], row["previous"], published) for row in rows
    ]


def _lines(builds: Sequence[SweptBuild]) -> list[list[SweptBuild]]:
    """Split builds into lines. A patched build has no place among the versions."""
    lines: dict[tuple[bool, str], list[SweptBuild]] = {}
    for build in builds:
        if not build.identity.is_patched:
            lines.setdefault(build.line, []).append(build)
    return list(lines.values())


def _steps(store: Store, builds: Sequence[SweptBuild]) -> pd.DataFrame:
    """Compare each map with that of the last earlier build which has one."""
    rows: list[Row] = []
    for line in _lines(builds):
        last: dict[MapKey, tuple[SweptBuild, ErrorMap]] = {}
        for build in line if len(line) > 1 else ():
            maps = _read(store, [build], FUNCTIONS)
            for key in maps[build].keys() & last.keys():
                earlier, error_map = last[key]
                maps.setdefault(earlier, {})[key] = ErrorMap(key, error_map.text, ())
            rows += [row for earlier in list(maps)[1:] for row in changes_of(earlier, build, maps)]
            last |= {
                key: (build, ErrorMap(key, each.text, ())) for key, each in maps[build].items()
            }
    return _table(rows)


def _table(rows: Sequence[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(_CHANGES)).astype(_CHANGES)


def _followed(maps: Sequence[tuple[SweptBuild, ErrorMap]], kind: str) -> Iterator[Row]:
    """Yield one function's ranges of one kind, each as its last build has it.

    A range reaches back until a change touches it. The older ranges that it touches end there.
    """
    lasting: list[tuple[regions.Box, Row]] = []
    later: ErrorMap | None = None
    for build, error_map in maps[::-1]:
        ended = error_map.ranges(kind) if later is None else []
        if later and later.text != error_map.text and (moved := error_map.moved(later, kind)).any():
            moved = regions.widened(moved, error_map.key.dtype)
            for box, row in lasting:
                if moved[box].any():
                    yield row
                    moved[box] = True
            lasting = [(box, row) for box, row in lasting if not moved[box].all()]
            ended = [(box, row) for box, row in error_map.ranges(kind) if moved[box].any()]
        shared = {"last": build.label, "lasts": later is None, "hardware": build.hardware}
        lasting += [(box, row | shared | {"yours": not build.published}) for box, row in ended]
        for _, row in lasting:
            row["first"] = build.label
        if later is None or later.text != error_map.text:  # or its levels are decoded already
            later = error_map
    yield from (row for _, row in lasting)
