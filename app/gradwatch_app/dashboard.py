"""Streamlit runs this script. Its one optional argument is the folder of `--results`."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from gradwatch.analysis.history import History
from gradwatch.errors import BadInput
from gradwatch_app import markup, source
from gradwatch_app.views import (
    accuracy,
    agreement,
    case,
    changes,
    compare,
    mine,
    nights,
    operator,
    search,
    speed,
    wrong,
)
from gradwatch_suites.core.case import EXECUTIONS

Show = Callable[[History], None]

_PAGES: list[tuple[str, str, Show]] = [
    ("Changes", "", changes.show),
    ("Search", "search", search.show),
    ("Operators", "grid", operator.show),
    ("Upgrade", "compare", compare.show),
    ("Still wrong", "wrong", wrong.show),
    ("Accuracy", "accuracy", accuracy.show),
    ("Speed", "speed", speed.show),
    ("CUDA", "cuda", agreement.show_devices),
    ("Compiled", "compiled", agreement.show_executions),
    ("Your cases", "mine", mine.show),
    ("Nights", "nights", nights.show),
    ("Case", "case", case.show),
]
# The pages that answer for a store which `gradwatch time` alone has filled.
_FOR_TIMES_ALONE: dict[Show, Show] = {
    changes.show: speed.show,
    speed.show: speed.show,
    mine.show: mine.show,
}


def _run(show: Show) -> None:
    try:
        with st.spinner("Judging the results. This is done once after new ones arrive."):
            history = source.history(source.store())
    except BadInput as error:
        markup.show(markup.notice(str(error)))
        return
    for gap in history.gaps:
        markup.show(markup.notice(f"This may be incomplete. {gap}"))
    if history.builds or show is nights.show:
        show(history)
    elif show in _FOR_TIMES_ALONE and not history.under(EXECUTIONS).ratios.empty:
        _FOR_TIMES_ALONE[show](history)
    else:
        warnings = nights.warnings(history, markup.link("See the nights.", "nights"))
        markup.show(markup.title("Nothing has been measured yet"), *warnings)
        st.write(
            "This folder has no results. Measure two builds into it, and then reload this page. "
            "Without `--results`, `gradwatch app` shows the published history."
        )
        st.code(source.command("run", "1.6.0", "1.7.0", "--op", "std"), language="bash")


if __name__ == "__main__":
    st.set_page_config(layout="wide")
    markup.prepare_page()
    pages = [
        st.Page(
            partial(_run, show),
            title=title,
            url_path=path or "changes",
            default=not path,
            visibility="hidden" if path == "case" else "visible",
        )
        for title, path, show in _PAGES
    ]
    st.navigation(pages, position="top").run()
