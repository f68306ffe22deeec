"""The history that the pages show, read again whenever the store has grown."""

import sys
from pathlib import Path

import streamlit as st

from matrix.history.history import History, fingerprint
from matrix.store.store import Store


def history() -> History:
    return _history(fingerprint(_store()))


def _store() -> Store:
    return Store.at(Path(sys.argv[1]) if sys.argv[1:] else None)


@st.cache_resource(max_entries=1, show_spinner="Judging the results. This is done once.")
def _history(fingerprint: str) -> History:
    found = History(_store())
    _ = found.observations, found.changes, found.speed_changes
    return found
