"""Keep the names of the user's cases that the pages leave out. Their results stay in the store."""

import json
from collections.abc import Collection

import pandas as pd

from gradwatch.errors import BadInput
from gradwatch.folders import atomic
from gradwatch.store.store import Store

_FILE = "hidden.json"


def hidden_names(store: Store) -> set[str]:
    path = store.folder / _FILE
    try:
        return set(json.loads(path.read_bytes())) if path.exists() else set()
    except (ValueError, TypeError) as error:
        raise BadInput(f"{path} isn't a JSON list of names. Mend it, or delete it.") from error


def without_hidden(cases: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Return a table of cases without the user's hidden ones."""
    names = hidden_names(store)
    return cases[~(cases["own"] & cases["name"].isin(names))] if names else cases


def set_hidden_names(store: Store, names: Collection[str]) -> None:
    with atomic(store.folder / _FILE) as draft:
        draft.write_text(json.dumps(sorted(names), indent=1) + "\n")
