"""Choosing tools by the words of a query."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def search(query: str, tools: Iterable[T], name: Callable[[T], str], text: Callable[[T], str]) -> list[T]:
    """Those that have every word in their name or their text; first those with the most in their name."""
    words = query.casefold().split()
    found = [tool for tool in tools if all(word in f"{name(tool)} {text(tool)}".casefold() for word in words)]
    return sorted(found, key=lambda tool: -sum(word in name(tool).casefold() for word in words))
