"""Start Streamlit, and read the history meanwhile, so that the first visitor doesn't wait.

The arguments are Streamlit's options, then `--`, then perhaps the folder of `--results`.
"""

import contextlib
import sys
import threading
from pathlib import Path

from streamlit.web import cli

from gradwatch.analysis.still_wrong import StillWrong
from gradwatch.errors import BadInput
from gradwatch_app import source
from gradwatch_suites.generators import catalog


def _prepare(arguments: list[str]) -> None:
    with contextlib.suppress(BadInput):  # the page will show the error
        history = source.history(source.store(arguments))
        _ = [each.faults for each in StillWrong.in_newest_builds(history)]
        history.look_ahead()
        catalog.load_references()  # for the plots


if __name__ == "__main__":
    results = sys.argv[sys.argv.index("--") + 1 :]
    threading.Thread(target=_prepare, args=(results,), daemon=True).start()
    cli.main(["run", str(Path(__file__).with_name("dashboard.py")), *sys.argv[1:]])
