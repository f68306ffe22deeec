"""What a measuring command works with: its cases, its builds, this machine and the store."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from gradwatch import operators
from gradwatch.analysis.suite import built_in_cases, built_in_operators
from gradwatch.builds import environments, specs
from gradwatch.builds.environments import Environments
from gradwatch.builds.index import Index, configured_url
from gradwatch.builds.installing import Extra, extras_digest, with_extras
from gradwatch.builds.interpreter import Interpreter
from gradwatch.builds.specs import Build
from gradwatch.errors import BadInput, Unavailable
from gradwatch.measure.asv_run import AsvRunner
from gradwatch.measure.machine import NO_GPU, Machine, missing_compiler, this_machine
from gradwatch.model import Target
from gradwatch.store.store import Store
from gradwatch_suites.accuracy.functions import FUNCTIONS
from gradwatch_suites.benchmarks.workloads import workloads
from gradwatch_suites.core.case import EAGER, INDUCTOR, Case
from gradwatch_suites.generators.subset import compiled_subset, is_an_idle_twin
from gradwatch_suites.own_cases import casefile
from gradwatch_suites.runner.plan import COMPILE_TIMEOUT
from gradwatch_suites.training.benchmarks import benchmarks


@dataclass(frozen=True)
class RunContext:
    """The store, builds, machine and options with which one command measures."""

    store: Store  # with the published history, unless --results is given
    environments: Environments
    machine: Machine
    devices: Sequence[str]  # the requested devices that this machine has
    needs_cuda: bool  # CUDA was asked for by name, so going without it is a failure
    packages: Sequence[Extra]
    timeout: float  # seconds for one case
    executions: Sequence[str] = (EAGER,)
    compile_timeout: float = COMPILE_TIMEOUT  # seconds for one graph
    asv_suite: Path | None = None  # the folder of `--benchmarks`

    @classmethod
    def set_up(
        cls,
        results: Path | None,
        index: str | None,
        cache_limit: float,
        devices: Sequence[str] | None,
        timeout: float,
        packages: Sequence[Extra] = (),
        executions: Sequence[str] = (EAGER,),
        compile_timeout: float = COMPILE_TIMEOUT,
        asv_suite: Path | None = None,
    ) -> "RunContext":
        """Make a context from a command's options. Without `devices`, use every device here."""
        machine, named = this_machine(), list(dict.fromkeys(map(str, devices or ())))
        present = [each for each in named or ("cpu", "cuda") if each == "cpu" or machine.gpu]
        gpu = machine.cuda if "cuda" in present else None
        compiles = any(each != EAGER for each in executions)
        listing = Index(index, gpu, is_for_gpu_alone=present == ["cuda"])
        cached = Environments(listing, cache_limit * environments.GB, compiles)
        limits = timeout, executions, compile_timeout
        needs_cuda, store = "cuda" in named, Store.at(results)
        return cls(store, cached, machine, present, needs_cuda, packages, *limits, asv_suite)

    @property
    def own_store(self) -> Store:
        """Return the user's results alone. The published history never stands in for work."""
        return self.store.own()

    @property
    def index(self) -> Index:
        return self.environments.index

    @property
    def uses_cuda(self) -> bool:
        """Say whether releases are installed with CUDA."""
        return "cuda" in self.devices

    def without_cuda(self) -> "RunContext":
        return replace(self, devices=[each for each in self.devices if each != "cuda"])

    def why_no_cuda_wheel(self, build: Build) -> Unavailable | None:
        """Return what keeps a build from being installed for the GPU, if anything does."""
        try:
            if self.uses_cuda and isinstance(build, Version):
                self.environments.wheel(build, cuda=True)
        except Unavailable as error:
            return error
        return None

    def check_for_gpu(self) -> None:
        """Stop the command if it asked for CUDA and the machine has no GPU."""
        if self.needs_cuda and not self.machine.gpu:
            raise Unavailable(f"cuda wasn't run. {NO_GPU}")

    def check_for_compiler(self) -> None:
        """Stop the command if it asked for inductor and the machine has no C++ compiler."""
        if INDUCTOR in self.executions and (advice := missing_compiler()):
            raise Unavailable(f"{INDUCTOR} wasn't run. {advice}")

    def runner(
        self, interpreter: Interpreter, target: Target, asv_folder: Path | None
    ) -> AsvRunner:
        """Return the runner for a build's Python on a target, with this command's time limits."""
        device, _, execution = target
        return AsvRunner(
            interpreter,
            self.machine,
            device,
            self.timeout,
            asv_folder,
            execution,
            self.compile_timeout,
        )

    def resolve(self, spec: str) -> list[Build]:
        """Return the builds that `spec` means. A measured or installed version needs no network."""
        measured = self.own_store.distinct("observations", "version", source=["index"])
        known = {*map(Version, measured), *environments.installed()}
        index = self.index
        return specs.resolve(spec, lambda: [*index.releases], known, lambda: [*index.nightlies])

    def has(self, build: Build) -> bool:
        """Say whether a build can be opened without an install."""
        return self.environments.has(build, self.uses_cuda)

    @contextlib.contextmanager
    def open(self, build: Build) -> Iterator[Interpreter]:
        """Yield a build's Python, with the packages of `--with` on its path."""
        is_nightly = isinstance(build, Version) and build.is_devrelease
        index = configured_url() if is_nightly else self.index.url  # nightly indexes lack extras
        with (
            self.environments.open(build, self.uses_cuda) as plain,
            with_extras(plain, self.packages, index) as interpreter,
        ):
            yield replace(interpreter, asv_suite=self.asv_suite)


@dataclass(frozen=True)
class Suite:
    """The cases that a command observes, and the cases that it times."""

    observed: Sequence[Case]
    timed: Sequence[Case] = ()
    with_names: bool = False  # each build's public Python names are recorded too
    compiles_a_subset: bool = False  # if False, every case that can be compiled runs compiled
    benchmarks: Sequence[Case] = ()  # these are measured only in pairs
    swept: Sequence[str] = ()  # the revisions of the functions that are tried at every value

    @classmethod
    def read(
        cls, file: Path | None, packages: Sequence[Extra] = (), ops: Sequence[str] | None = None
    ) -> "Suite":
        """Return a user's cases, or else the built-in ones, of all operators or of some."""
        if file is None:
            if packages:
                raise BadInput(
                    "--with installs a package for your own cases, so it needs --cases FILE."
                )
            # Reading every case takes seconds, so the cases of other operators are left unread.
            known = [*built_in_operators(), *(case.op for case in benchmarks())]
            cases = built_in_cases(operators.resolve_all(ops, known) if ops else None)
            cases = [case for case in cases if not is_an_idle_twin(case)]
            timed = [*workloads(), *(case for case in cases if case.scheduling.timed)]
            suite = cls(cases, timed, with_names=True, compiles_a_subset=True, swept=[*FUNCTIONS])
            return replace(suite, benchmarks=benchmarks()).of_operators(ops)
        try:
            cases = casefile.read(file, extras_digest(packages))
        except casefile.BadCaseFile as error:
            raise BadInput(error) from error
        return cls(cases, [case for case in cases if case.scheduling.timed]).of_operators(ops)

    def of_operators(self, names: Sequence[str] | None) -> "Suite":
        """Keep the operators that `--op` names, if it names any."""
        if not names:
            return self
        known = {case.op for case in (*(self.observed or self.timed), *self.benchmarks)}
        asv = {case.op for case in self.benchmarks if case.own}
        ops = operators.resolve_all(names, known, "case" if self.observed else "timed case", asv)
        return Suite(
            observed=[case for case in self.observed if case.op in ops],
            timed=[case for case in self.timed if case.op in ops],
            compiles_a_subset=self.compiles_a_subset,
            benchmarks=[case for case in self.benchmarks if case.op in ops],
            swept=[each for each in self.swept if FUNCTIONS[each].op in ops],
        )

    @cached_property
    def compiled(self) -> list[Case]:
        """Return the cases that run under torch.compile."""
        if self.compiles_a_subset:
            return compiled_subset(self.observed)
        return [case for case in self.observed if case.can_be_compiled]

    def untimed(self) -> "Suite":
        return replace(self, timed=(), benchmarks=())
