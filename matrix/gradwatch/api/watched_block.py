"""`with gradwatch.watch():`, which watches a block in the caller's own process."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

from gradwatch.api import arguments
from gradwatch.errors import BadInput, Unavailable
from gradwatch.watching.watched_run import Watch, kinds_in
from gradwatch_suites.agent import block
from gradwatch_suites.agent.messages import Settings, StoppedByGradwatch


@dataclasses.dataclass(frozen=True)
class WatchFinding:
    """One finding, with the fields of `gradwatch watch --report`. `str` gives the whole answer."""

    kind: str
    file: str
    line: int
    text: str
    cell: str | None
    op: str
    step: int
    reason: str
    parameters: list[str]
    phase: str = dataclasses.field(repr=False)  # the report's `pass`, which Python reserves
    module: str | None = dataclasses.field(repr=False)
    library: dict[str, str | int] | None = dataclasses.field(repr=False)
    dtype: str = dataclasses.field(repr=False)
    reached: str = dataclasses.field(repr=False)
    cause: str = dataclasses.field(repr=False)
    torch: str | None = dataclasses.field(repr=False)
    is_torch: bool = dataclasses.field(repr=False)
    blame: str | None = dataclasses.field(repr=False)
    releases: list[str] = dataclasses.field(repr=False)
    case: str | None = dataclasses.field(repr=False)
    advice: str | None = dataclasses.field(repr=False)
    safe_form: str | None = dataclasses.field(repr=False)
    case_file: str | None = dataclasses.field(repr=False)
    rank: int | None = dataclasses.field(repr=False)
    sample: int | None = dataclasses.field(repr=False)
    test: str | None = dataclasses.field(repr=False)
    answer: str = dataclasses.field(repr=False)
    range: str | None = dataclasses.field(repr=False, default=None)

    def __str__(self) -> str:
        return self.answer


class GradientError(Exception):
    """A watched block was stopped, or had a finding of a kind that fails it."""

    def __init__(self, message: str, findings: Iterable[WatchFinding] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


class WatchedBlock:
    """What `gradwatch.watch` has seen of a block."""

    def __init__(self, watched: Watch) -> None:
        self._watched = watched

    @property
    def findings(self) -> list[WatchFinding]:
        """Return the findings so far, with the earliest NaN or inf first."""
        return [
            WatchFinding(
                **{"phase" if key == "pass" else key: value for key, value in row.items()},
                answer=text,
            )
            for row, text in self._watched.told
        ]

    @property
    def is_whole(self) -> bool:
        """Say whether the block has ended, and was watched in full."""
        return self._watched.coverage.is_whole


@contextlib.contextmanager
def watch(
    *,
    fail_on: str | Iterable[str] | None = None,
    keep_going: bool = False,
    from_step: int = 0,
    case_folder: str | Path | None = None,
) -> Iterator[WatchedBlock]:
    """Watch a `with` block, as `gradwatch watch` watches a program. This needs torch 2.1 or newer.

    Each finding is logged as a warning, and is kept in the `findings` of what `with … as` gives.

    Args:
        fail_on: The kinds of finding that raise: "nan", "inf", "huge", "wrong" or "no-gradient".
        keep_going: Don't raise when a NaN or an inf is about to reach a parameter.
        from_step: Let this many of the block's steps run unwatched first.
        case_folder: Write case files here, and not beside your store.

    Raises:
        GradientError: A parameter was about to be ruined, or a finding is of a kind in `fail_on`.
        BadInput: An argument can't be used, torch is too old, or a block is being watched already.
        Unavailable: torch isn't installed in this Python.
    """
    from_step = arguments.whole_number(from_step, "from_step", least=0)
    watched = Watch(
        Settings(stops=not keep_going, from_step=from_step),
        arguments.folder(case_folder, "case_folder"),
        kinds_in(arguments.names(fail_on, "fail_on"), "fail_on"),
    )
    try:
        is_new_enough = block.has_a_recent_torch()
    except ImportError as error:
        raise Unavailable(f"gradwatch.watch needs torch in this Python. {error}") from error
    if not is_new_enough:
        raise BadInput("Watching needs torch 2.1 or newer.")
    if block.is_watching():
        raise BadInput("This process is inside a gradwatch.watch() block already.")
    seen, traceback = WatchedBlock(watched), None
    with watched.serving_a_block() as folder:
        try:
            with block.watching(folder, watched.settings):
                yield seen
        except StoppedByGradwatch as stop:
            traceback = stop.__traceback__
    said, fails = watched.outcome()
    if fails:
        raise GradientError(said, seen.findings).with_traceback(traceback) from None
