"""Write the calls that the watcher has shrunk as a case file."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

CaseTable = dict[str, Any]  # one [[case]], as docs/cases.md describes it


def case_file_text(tables: Iterable[CaseTable]) -> str:
    """Return a case file of some tables. A repeated one is left out, and names are made unique."""
    distinct = {repr(table): table for table in tables}.values()
    counts: Counter[str] = Counter()
    texts = []
    for table in distinct:
        name = table["name"]
        counts[name] += 1
        named = table | {"name": name if counts[name] == 1 else f"{name}.{counts[name]}"}
        lines = [f"{key} = {_toml(value)}\n" for key, value in named.items()]
        texts.append("".join(["[[case]]\n", *lines]))
    return "\n".join(texts)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, float):
        return repr(value)  # which spells inf and nan as TOML does
    return json.dumps(value, ensure_ascii=False)
