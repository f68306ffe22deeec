"""Lay a page out with Streamlit, whose controls keep their values in the page's URL."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from gradwatch_app.surface import Area, Surface


class StreamlitSurface(Surface):
    """The page that Streamlit is running for one visitor."""

    def __init__(self) -> None:
        self.command_options = ["--results", "FOLDER"] if sys.argv[1:] else []

    @staticmethod
    def prepare() -> None:
        """Add the style and the script that every page needs."""
        st.html(Path(__file__).with_name("style.css"))
        script = Path(__file__).with_name("links.js").read_text(encoding="utf-8")
        st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)

    @property
    def parameters(self) -> Mapping[str, str]:
        return st.query_params.to_dict()

    def address(self, page: str, parameters: Mapping[str, str]) -> str:
        return f"./{page}?{urlencode(parameters)}" if parameters else f"./{page}"

    def name(self, title: str) -> None:
        st.set_page_config(page_title=f"{title} · gradwatch")

    def html(self, markup: str) -> None:
        st.html(markup)

    def code(self, text: str, language: str = "bash") -> None:
        st.code(text, language=language, wrap_lines=True)

    def chart(self, spec: dict[str, Any], rows: pd.DataFrame | None = None) -> None:
        st.vega_lite_chart(rows, spec)

    def columns(self, widths: int | Sequence[int]) -> Sequence[Area]:
        return st.columns(widths)

    def slot(self) -> Area:
        return st.container()

    def select(
        self,
        label: str,
        parameter: str,
        options: Mapping[str, str],
        chosen: str | None,
        resets: Sequence[str],
    ) -> None:
        key = f"choice-{parameter}"
        st.session_state[key] = chosen
        write = _url_writer(parameter, key, resets)
        st.selectbox(
            label, list(options), format_func=options.__getitem__, key=key, on_change=write
        )

    def text_box(self, label: str, parameter: str, placeholder: str) -> str:
        key = f"typed-{parameter}"
        st.session_state[key] = st.query_params.get(parameter, "")
        write = _url_writer(parameter, key)
        return st.text_input(label, key=key, placeholder=placeholder, on_change=write)

    def downloads(self, files: Mapping[str, tuple[str, Callable[[], str]]]) -> None:
        with st.container(horizontal=True):
            for label, (name, make) in files.items():
                st.download_button(label, make, name, on_click="ignore")


def _url_writer(parameter: str, key: str, resets: Sequence[str] = ()) -> Callable[[], None]:
    def write_to_url() -> None:
        """Keep the other choices, but start each list from its first page again."""
        kept = {
            name: value
            for name, value in st.query_params.items()
            if name not in resets and not name.startswith("page")
        }
        st.query_params.from_dict(kept | {parameter: st.session_state[key]})

    return write_to_url
