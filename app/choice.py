"""Controls whose values live in the page's URL."""

from collections.abc import Callable, Sequence

import streamlit as st

from app import markup
from matrix.model import Series


def choose(
    label: str,
    parameter: str,
    options: Sequence[str],
    default: str | None = None,
    resets: Sequence[str] = (),
) -> str:
    """Show a select box, and return its value. If a link names what is missing, say so."""
    linked = st.query_params.get(parameter)
    key = f"choice-{parameter}"
    st.session_state[key] = next(each for each in (linked, default, options[0]) if each in options)
    chosen = st.selectbox(label, options, key=key, on_change=_writer(parameter, key, resets))
    if linked is not None and linked != chosen:
        markup.show(markup.notice(f"Nothing is stored here for {linked}, so this shows {chosen}."))
    return str(chosen)


def choose_series(
    every: Sequence[Series], resets: Sequence[str] = (), only_if_several: bool = False
) -> Series:
    """Show a select box of series, under the name that links know it by, and return the choice."""
    if only_if_several and len(every) == 1:
        return every[0]
    by_name = {series.name: series for series in every}
    return by_name[choose("Device", "device", list(by_name), resets=resets)]


def typed(label: str, parameter: str, placeholder: str) -> str:
    """Show a text box, and return its value."""
    key = f"typed-{parameter}"
    st.session_state[key] = st.query_params.get(parameter, "")
    return st.text_input(label, key=key, placeholder=placeholder, on_change=_writer(parameter, key))


def _writer(parameter: str, key: str, resets: Sequence[str] = ()) -> Callable[[], None]:
    def write_to_url() -> None:
        kept = {name: value for name, value in st.query_params.items() if name not in resets}
        st.query_params.from_dict(kept | {parameter: st.session_state[key]})

    return write_to_url
