"""Where and how a command measures: what `run` and `time` have in common."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from matrix.builds import extras
from matrix.builds.environments import Environments
from matrix.builds.index import configured_url
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.measuring.hardware import Hardware
from matrix.store.store import Store


class Reporter(Protocol):
    def say(self, text: str) -> None: ...

    def counting(self, text: str, total: int) -> AbstractContextManager[Callable[[int], None]]: ...


@dataclass(frozen=True)
class Site:
    store: Store
    environments: Environments
    hardware: Hardware
    packages: Sequence[extras.Extra]
    cuda: bool  # releases are installed with CUDA
    timeout: float  # seconds for one case
    reporter: Reporter

    @contextlib.contextmanager
    def open(self, build: Build) -> Iterator[Interpreter]:
        with (
            self.environments.open(build, self.cuda) as plain,
            extras.added(plain, self.packages, self._index_for(build)) as interpreter,
        ):
            yield interpreter

    def _index_for(self, build: Build) -> str | None:
        """A nightly index has few other packages."""
        is_nightly = isinstance(build, Version) and build.is_devrelease
        return configured_url() if is_nightly else self.environments.index.url
