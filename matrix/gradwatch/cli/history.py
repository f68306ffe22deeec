"""The command `gradwatch history`."""

from typing import Annotated

import typer

from gradwatch.api import selection
from gradwatch.api.case_lookup import look_up
from gradwatch.cli import options
from gradwatch.cli.terminal import WIDTH, answer, say, width_of_the_output
from gradwatch.render import data, notices, signatures
from gradwatch.render.case_history import history_text


def history(
    name: Annotated[str, typer.Argument(metavar="OPERATOR|CASE")],
    dtype: Annotated[
        str | None, typer.Option(help="By default float32, where there is one.")
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="Also list the cases that have always been the same.")
    ] = False,
    execution: options.Executions = None,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what one operator or one case did in every measured build.

    Example: gradwatch history std-constant
    """
    stored = selection.open_history(results, execution)
    cases = look_up(stored, name, dtype)
    if as_json:
        print(data.as_json(cases.rows()))
    else:
        width = width_of_the_output(WIDTH)
        views = [stored.under([each]) for each in stored.executions]
        texts = [history_text(view, cases.of_operator, cases.named, each, width) for view in views]
        if cases.of_operator:
            ops = set(stored.cases.loc[cases.ids, "op"])
            texts.append(signatures.text(stored.signature_steps(ops), each=True))
        answer(*texts, if_piped=WIDTH)
        hidden = stored.compiled_but_unseen
        changes = hidden.changes(set(stored.cases.loc[cases.ids, "op"]))
        changes = changes[changes["case_id"].isin(cases.ids)]
        say(*notices.hidden_compiled_findings(changes, hidden.disagreements(cases=cases.ids)))
    say(*notices.incomplete(stored))
