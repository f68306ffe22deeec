"""Streamlit runs this script. Its one optional argument is the folder of `--results`."""

from functools import partial

import streamlit as st

from gradwatch.errors import BadInput
from gradwatch_app import markup, source
from gradwatch_app.contents import PAGES, Show, lay_out
from gradwatch_app.live import StreamlitSurface
from gradwatch_app.surface import laid_out_on


def _run(show: Show) -> None:
    with laid_out_on(StreamlitSurface()):
        try:
            with st.spinner("Judging the results. This is done once after new ones arrive."):
                history = source.history(source.store())
            lay_out(show, history)
        except BadInput as error:
            markup.show(markup.notice(str(error)))


if __name__ == "__main__":
    st.set_page_config(layout="wide")
    StreamlitSurface.prepare()
    pages = [
        st.Page(
            partial(_run, show),
            title=title,
            url_path=path or "changes",
            default=not path,
            visibility="hidden" if path == "case" else "visible",
        )
        for path, (title, show) in PAGES.items()
    ]
    st.navigation(pages, position="top").run()
