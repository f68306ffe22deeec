"""Controls whose values live in the page's URL."""

from collections.abc import Callable, Sequence

import streamlit as st

from app import markup


def choose(
    label: str,
    parameter: str,
    options: Sequence[str],
    default: str | None = None,
    resets: Sequence[str] = (),
) -> str:
    """A link may name what this store lacks. Then the default stands in, and the page says so."""
    linked = st.query_params.get(parameter)
    key = f"choice-{parameter}"
    st.session_state[key] = next(each for each in (linked, default, options[0]) if each in options)
    chosen = st.selectbox(label, options, key=key, on_change=_writer(parameter, key, resets))
    if linked is not None and linked != chosen:
        markup.show(markup.notice(f"Nothing is stored here for {linked}, so this shows {chosen}."))
    return str(chosen)


def typed(label: str, parameter: str, placeholder: str) -> str:
    key = f"typed-{parameter}"
    st.session_state[key] = st.query_params.get(parameter, "")
    return st.text_input(label, key=key, placeholder=placeholder, on_change=_writer(parameter, key))


def _writer(parameter: str, key: str, resets: Sequence[str] = ()) -> Callable[[], None]:
    def write_to_url() -> None:
        kept = {name: value for name, value in st.query_params.items() if name not in resets}
        st.query_params.from_dict(kept | {parameter: st.session_state[key]})

    return write_to_url
