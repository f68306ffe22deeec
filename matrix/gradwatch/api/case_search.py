"""Find the cases behind a symptom or an error message, for `search`."""

from dataclasses import dataclass

from gradwatch.analysis.history import History
from gradwatch.analysis.search import Hits
from gradwatch.errors import BadInput
from gradwatch.model import Row
from gradwatch.render import search
from gradwatch.render.notices import nothing_measured

DEFAULT_ROWS = 25  # cases in JSON or in a frame, unless a limit is given


@dataclass(frozen=True)
class CaseSearch:
    """The best answers to a search, with notes on how far they can be trusted."""

    hits: Hits  # all the matches, including those beyond the limit
    answers: list[search.Answer]
    notes: list[str]

    def rows(self) -> list[Row]:
        """Return the rows of `search --json`."""
        return list(map(search.public_row, self.answers))


def search_cases(history: History, text: str, limit: int) -> CaseSearch:
    """Search a history. The limit applies separately to published hits and to the user's."""
    if not text.strip():
        raise BadInput("Say what to search for, such as: gradwatch search layer norm nan")
    if not history.builds:
        raise BadInput(nothing_measured(history))
    hits = history.search(text)
    answers = search.answers(history, hits, hits.cases.groupby("yours").head(limit))
    notes = search.all_notes(history, text, hits)
    if hits.nearest:
        notes.append(f"Did you mean {' or '.join(hits.nearest)}?")
    return CaseSearch(hits, answers, notes)
