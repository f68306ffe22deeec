"""The command `gradwatch hide`."""

from typing import Annotated

import typer

from gradwatch.analysis import wording
from gradwatch.api import selection
from gradwatch.cli import options
from gradwatch.cli.terminal import say
from gradwatch.errors import BadInput
from gradwatch.store.hidden import hidden_names, set_hidden_names


def hide(
    names: Annotated[list[str], typer.Argument(metavar="CASE...", help="Cases of your own.")],
    undo: Annotated[bool, typer.Option("--undo", help="List them again.")] = False,
    results: options.Results = None,
) -> None:
    """Take cases that you have dropped off the dashboard's lists. Nothing is deleted.

    Example: gradwatch hide my-old-loss
    """
    history = selection.open_history(results)
    own, hidden = set(history.cases["name"][history.cases["own"]]), hidden_names(history.store)
    if unknown := [name for name in names if name not in own | hidden]:
        raise BadInput(f"No case of yours is called {unknown[0][:200]!r}.")
    hidden = hidden - {*names} if undo else hidden | {*names}
    set_hidden_names(history.store, hidden)
    say(f"The lists of your cases now leave out {wording.count(len(hidden), 'case')}.")
