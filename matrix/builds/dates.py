"""A nightly's date."""

import re
from datetime import date

from packaging.version import Version

from matrix.errors import BadInput


def date_of(nightly: Version) -> date:
    """Raises ValueError for any other version."""
    return date.fromisoformat(str(nightly.dev))


def typed_date(text: str) -> date | None:
    """2026-12-01 or 20261201. None if it doesn't look like either."""
    if not re.fullmatch(r"\d{4}-\d\d?-\d\d?|\d{8}", text, re.ASCII):
        return None
    try:
        return date(*map(int, text.split("-"))) if "-" in text else date.fromisoformat(text)
    except ValueError as error:
        raise BadInput(f"{text} isn't a date: {error}. Write it as year-month-day.") from error
