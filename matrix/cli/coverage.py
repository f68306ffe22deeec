"""`gradwatch coverage`."""

from typing import Annotated

import typer

from matrix.builds import cache, specs
from matrix.builds.derivatives import differentiable_functions, without_a_case
from matrix.builds.environments import Environments, installed
from matrix.builds.index import Index
from matrix.cli import options
from matrix.cli.terminal import Terminal
from matrix.history.built_in import built_in_cases
from matrix.writing import formats


def coverage(
    build: Annotated[str, typer.Argument(help="One build, from 1.13 on.")] = "latest",
    as_json: options.Json = False,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """List the functions in a build's derivatives.yaml that have no built-in case.

    Example: gradwatch coverage 2.16
    """
    terminal, source = Terminal(), Index(index)
    chosen = specs.only(
        build,
        specs.resolve(
            build, lambda: list(source.releases), installed(), lambda: list(source.nightlies)
        ),
    )
    environments = Environments(source, cache_limit * cache.GB, terminal.say)
    with environments.open(chosen, cuda=False) as interpreter:
        functions = differentiable_functions(interpreter)
    lacking = without_a_case(functions, built_in_cases())
    print(formats.as_json(lacking) if as_json else "\n".join(lacking))
    terminal.say(
        f"torch {chosen}: {len(lacking)} of the {len(functions)} public functions in "
        "derivatives.yaml have no case."
    )
