"""The surface that a page is laid out on: Streamlit's, or a file of the static site.

A page is written once, against this interface, and never calls Streamlit itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import pandas as pd

Area = AbstractContextManager[Any]  # what is shown inside its `with` block goes into the area


class Surface(ABC):
    """Takes a page's parts in order, and knows the page's URL parameters."""

    is_interactive = True  # whether a reader can make a choice, or turn to the next part of a list
    command_options: Sequence[str] = ()  # with which a command finds the store that is shown

    @property
    @abstractmethod
    def parameters(self) -> Mapping[str, str]:
        """Return the parameters of the page's URL."""

    @abstractmethod
    def address(self, page: str, parameters: Mapping[str, str]) -> str | None:
        """Return the URL of another page, or None if this surface has no such page."""

    @abstractmethod
    def name(self, title: str) -> None:
        """Give the browser's tab a name."""

    @abstractmethod
    def html(self, markup: str) -> None:
        """Show markup, in which stored text is escaped already."""

    @abstractmethod
    def code(self, text: str, language: str = "bash") -> None:
        """Show a block of code to copy."""

    @abstractmethod
    def chart(self, spec: dict[str, Any], rows: pd.DataFrame | None = None) -> None:
        """Draw a Vega-Lite chart, whose data are `rows` unless the spec holds them."""

    @abstractmethod
    def columns(self, widths: int | Sequence[int]) -> Sequence[Area]:
        """Return areas that stand side by side, given their count or their relative widths."""

    @abstractmethod
    def slot(self) -> Area:
        """Keep this place for parts that are made later."""

    @abstractmethod
    def select(
        self,
        label: str,
        parameter: str,
        options: Mapping[str, str],
        chosen: str | None,
        resets: Sequence[str],
    ) -> None:
        """Show a choice among `options`, which map a parameter's values to their labels.

        A new choice goes into the URL, and takes the parameters `resets` out of it.
        """

    def text_box(self, label: str, parameter: str, placeholder: str) -> str:
        """Show a text box if there is a server to answer it, and return its value."""
        return self.parameters.get(parameter, "")

    def downloads(self, files: Mapping[str, tuple[str, Callable[[], str]]]) -> None:  # noqa: B027
        """Offer files if there is a server to make them. Each label has a name and a maker."""


_current: ContextVar[Surface] = ContextVar("surface")


def surface() -> Surface:
    """Return the surface of the page that this thread is laying out."""
    return _current.get()


@contextmanager
def laid_out_on(new: Surface) -> Iterator[None]:
    token = _current.set(new)
    try:
        yield
    finally:
        _current.reset(token)
