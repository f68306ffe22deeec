"""The script that Streamlit runs. Its one optional argument is the folder of `--results`."""

import streamlit as st

from app import case_page, changes_page, grid_page, markup, source, speed_page
from matrix.errors import BadInput

st.set_page_config(page_title="gradwatch", layout="wide")
st.html(markup.STYLE)
page = st.navigation(
    [
        st.Page(changes_page.show, title="Changes", default=True),
        st.Page(grid_page.show, title="Grid", url_path="grid"),
        st.Page(case_page.show, title="Case", url_path="case"),
        st.Page(speed_page.show, title="Speed", url_path="speed"),
    ],
    position="top",
)
try:
    history = source.history()
    if history.observations.empty and not history.comparisons.empty:
        speed_page.show()  # `gradwatch time` alone has filled this store
    elif history.observations.empty:
        st.title("Nothing has been measured yet")
        st.write("Measure two builds, and then reload this page.")
        st.code("gradwatch run 1.6.0 1.7.0 --op std", language="bash")
    else:
        page.run()
except BadInput as error:
    markup.show(markup.tag("p", str(error)))
