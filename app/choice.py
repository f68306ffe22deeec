"""A select box whose value lives in the page's URL."""

from collections.abc import Sequence

import streamlit as st


def choose(label: str, parameter: str, options: Sequence[str], default: str | None = None) -> str:
    """A link may name what this store lacks, and then the default stands in."""
    linked = st.query_params.get(parameter)
    key = f"choice-{parameter}"
    st.session_state[key] = next(each for each in (linked, default, options[0]) if each in options)

    def write_to_url() -> None:
        st.query_params[parameter] = st.session_state[key]

    return str(st.selectbox(label, options, key=key, on_change=write_to_url))
