"""Bisect the ranges of values in which an operator's gradient fails."""

import itertools
from collections.abc import Hashable, Sequence
from pathlib import Path

from packaging.version import Version

from gradwatch.analysis import wording
from gradwatch.analysis.accuracy import Accuracy, Maps, SweptBuild, changes_of, maps_in
from gradwatch.analysis.error_maps import MapKey
from gradwatch.bisect import handover
from gradwatch.bisect.subjects import BuildResult, Subject
from gradwatch.builds import specs
from gradwatch.builds.specs import Build
from gradwatch.errors import Unavailable
from gradwatch.measure.accuracy import sweep
from gradwatch.measure.measurer import Measurer
from gradwatch.measure.run_context import RunContext, Suite
from gradwatch.model import RANGE, Row, Target
from gradwatch_suites.accuracy.functions import FUNCTIONS, revisions_of
from gradwatch_suites.accuracy.levels import NOT_FINITE, ROUGH
from gradwatch_suites.core.dtypes import FORMATS
from gradwatch_suites.runner.program import as_script

# The tensors are long, since the sweep goes through a kernel's vector body.
_AT_A_POINT = """\
{inputs}
result = {expr}
upstream = torch.full(result.shape, {upstream!r}, dtype=torch.float64).to(result.dtype)
grads = torch.autograd.grad(result, [{wrt}], upstream, create_graph={is_second})
{again}got, true = [0.0 if g is None else g[0].item() for g in grads], {true}
print(torch.__version__, {label!r}, "gives", got, "and the true values are", true)
"""
_AGAIN = """\
def slopes(g):
    if not g.requires_grad:
        return [None] * {count}
    return torch.autograd.grad(g, [{wrt}], torch.ones_like(g), retain_graph=True, allow_unused=True)
grads = [h for g in grads for h in slopes(g)]
"""
_IS_FINITE = "assert all(abs(g) < inf for g, t in zip(got, true) if abs(t) < {largest!r})"
_HAS_A_DIGIT = (
    "assert not any(abs(t) / 2 < abs(g - t) < inf for g, t in zip(got, true) if abs(t) > {least!r})"
)


class RangeSubject(Subject):
    """The maps of some operators in some dtypes, on one kind of hardware."""

    may_be_published = True
    symptom = "gradient overflow"

    def __init__(
        self, context: RunContext, target: Target, ops: list[str], dtypes: Sequence[str]
    ) -> None:
        super().__init__(context, target, " ".join([*ops, *dtypes[: len(dtypes) == 1]]), ops)
        self._revisions, self._dtypes = revisions_of(ops), dtypes

    def stored_versions(self) -> list[Version]:
        return list(map(Version, self.context.store.distinct("accuracy", "version")))

    def on_other_targets(self, builds: Sequence[Build] = ()) -> list[Subject]:
        others = {each.hardware for each in Accuracy(self.context.store).builds}
        subjects: list[Subject] = []
        for hardware in sorted(others - {self.target.hardware}):
            target = self.target._replace(hardware=hardware)
            subjects.append(RangeSubject(self.context, target, self.ops, self._dtypes))
            subjects[-1].recall(builds, again=False)
        return subjects

    def recall(self, builds: Sequence[Build], again: bool) -> None:
        accuracy, stored = Accuracy(self.context.store), {}
        for swept, build in itertools.product(accuracy.builds, builds):
            is_here = swept.hardware == self.target.hardware
            if is_here and swept.identity.stands_for(specs.version_or_identity(build)):
                stored[build] = swept
        maps = accuracy.maps(list(stored.values()), self._revisions, self._dtypes)
        for build, swept in stored.items():
            if maps[swept] or swept.published or build in self.results:
                self._keep(build, swept, maps[swept])

    def _keep(self, build: Build, swept: SweptBuild, maps: Maps) -> None:
        failing = sum(int((each.levels > ROUGH).sum()) for each in maps.values())
        summary = f"it fails at {failing:,} points of the sweep" if maps else "unsupported"
        value = (swept, maps) if maps else None
        self.results[build] = BuildResult(
            summary, swept.identity.commit, swept.previous, value=value
        )

    def measure(self, build: Build) -> None:
        measurer = Measurer(self.context, Suite([], swept=self._revisions))
        measurer.run([build])
        if measurer.failures:
            raise Unavailable(measurer.failures[0].cause)
        self.results[build] = BuildResult("not swept")
        self.recall([build], again=False)

    def behaviours(self, builds: Sequence[Build]) -> list[Hashable]:
        keys: dict[Build, Hashable] = {}
        for build in builds:  # the nearest earlier build that agrees gives its key
            agreeing = (each for each in reversed(keys) if not self._changes(each, build))
            keys[build] = keys.get(next(agreeing, build), build)
        return list(keys.values())

    def holds(self, before: Build, after: Build) -> bool:
        for build in (before, after):
            with self.context.open(build) as python:
                again = maps_in(sweep(python, [FUNCTIONS[each] for each in self._revisions]))
            swept, maps = self.results[build].value
            rerun = swept._replace(previous="")
            if changes_of(swept, rerun, {swept: maps, rerun: again}):
                return False
        return True

    def change(self, before: Build, after: Build) -> tuple[str, str]:
        first, *others = self._changes(before, after) or [{"sentence": "no range differs"}]
        more = f" (and {wording.count(len(others), 'more range')})" if others else ""
        return RANGE, first["sentence"] + more

    def reproducer(self) -> str:
        builds = sorted((b for b in self.results if self.results[b].value), key=specs.version)
        leads = [row for pair in itertools.pairwise(builds) for row in self._changes(*pair)[:1]]
        return as_script(list(dict.fromkeys(map(_script, leads))), "cpu")

    def write_check(self, folder: Path, before: Build, after: Build) -> str:
        change = self._changes(before, after)[0]
        form = FORMATS[change["dtype"]]
        check = _IS_FINITE if change["failure"] == NOT_FINITE else _HAS_A_DIGIT
        check = check.format(largest=form.largest, least=form.smallest_normal)
        folder.mkdir(parents=True, exist_ok=True)
        script = folder / "range_check.py"
        script.write_text(as_script([_script(change), check], "cpu"), encoding="utf-8")
        sides = [["passes"], ["fails with AssertionError"]][:: 1 if change["appears"] else -1]
        subject = {"script": str(script.absolute()), "sides": sides}
        return handover.check_behaviour(folder, subject, self.context.timeout)

    def _changes(self, before: Build, after: Build) -> list[Row]:
        first, second = (self.results[build].value for build in (before, after))
        return changes_of(first[0], second[0], dict([first, second]))


def _script(change: Row) -> str:
    key = MapKey(change["revision"], change["dtype"], change["order"], change["upstream_gradient"])
    return script_at(key, {name: change[f"at_{name}"] for name in key.function.inputs})


def script_at(key: MapKey, at: dict[str, float]) -> str:
    """Return code that prints what torch gives at a point, and the true values."""
    function, wrt = key.function, ", ".join(key.function.wrt)
    inputs = (
        f"{name} = torch.full((64,), {value!r}, dtype=torch.float64).to(torch.{key.dtype})"
        + ".requires_grad_()" * (name in function.wrt)
        for name, value in at.items()
    )
    return _AT_A_POINT.format(
        inputs="\n".join(inputs),
        expr=function.expr,
        upstream=key.upstream,
        wrt=wrt,
        is_second=key.order == 2,
        again=_AGAIN.format(wrt=wrt, count=len(function.wrt)) * (key.order == 2),
        true=key.true_at(at),
        label=f"the {key.derivative} in {key.dtype}",
    )
