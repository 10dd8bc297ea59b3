"""Rank tools for a request in plain words, by SQLite's full-text search and, if there is a model, by meaning too."""

import heapq
import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ninep_mcp.schema.shape import Shape

_MAX_FIELD, _MAX_TERMS = 2000, 64  # characters of each part of a tool, and words of a query

_BATCH = 100  # rows between commits, so that none takes long
_WORDS_SHARE = 0.15  # what the best match by words adds to a cosine
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han; and Hangul, which joins endings on.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # accents and vowel signs, which \w leaves out
_WORD = re.compile(rf"([{_UNSPACED}]+)|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")
# English words that say nothing of a subject. A catalogue is too small and terse for their rarity to show that.
_FUNCTION_WORDS = re.compile(
    "a|about|also|am|an|and|any|are|as|at|be|been|but|by|can|could|d|did|do|does|for|from|had|has|have|he|her|his|how|i"
    "|if|in|into|is|it|its|just|ll|m|may|me|might|my|of|on|or|our|please|re|s|she|should|so|some|t|than|that|the|their"
    "|them|then|there|these|they|this|those|to|us|ve|was|we|were|what|when|where|which|who|why|will|with|would|you|your"
)


class Document(NamedTuple):
    name: str
    server: str
    summary: str  # its title, and the first paragraph of its description
    details: str  # the rest of that
    arguments: str

    @classmethod
    def of(cls, server: str, fields: Mapping[str, Any]) -> "Document":
        summary, _, details = Shape(fields).description.partition("\n\n")
        title = fields.get("title") or Shape(fields.get("annotations")).get("title")
        properties = Shape(fields.get("inputSchema")).properties
        arguments = (f"{name} {it.description[:200]}" for name, it in properties.items())
        summary = f"{title}. {summary}" if isinstance(title, str) else summary
        return cls(*(text[:_MAX_FIELD] for text in (fields["name"], server, summary, details, " ".join(arguments))))

    @property
    def sentence(self) -> str:
        """What a sentence-embedding model is given."""
        return f"{_spaced(self.server)} {_spaced(self.name)}: {self.summary} {self.details}"[:1000]


_WEIGHTS = {"name": 2.0, "server": 1.0, "summary": 1.0, "details": 0.5, "arguments": 0.2}


class WordIndex:
    def __init__(self, documents: Iterable[Document]) -> None:
        """Index documents by their position. Raises sqlite3.Error if SQLite lacks FTS5."""
        self._database = database = sqlite3.connect(":memory:", check_same_thread=False)
        columns, tokenizer = ", ".join(_WEIGHTS), "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
        database.execute(f'CREATE VIRTUAL TABLE t USING fts5({columns}, content="", tokenize="{tokenizer}")')
        insert = f"INSERT INTO t (rowid, {columns}) VALUES (?{', ?' * len(_WEIGHTS)})"
        for at, document in enumerate(documents):
            database.execute(insert, [at, *(" ".join(terms(text, singles=True)) for text in document)])
            if at % _BATCH == 0:
                database.commit()
        database.commit()

    def scores(self, query: str, among: range, count: int) -> dict[int, float]:
        """Return the best documents that have any word of the query, with their BM25."""
        words = list(dict.fromkeys(terms(query) or terms(query, keep_all=True)))[:_MAX_TERMS]
        best = f"SELECT rowid, -bm25(t, {', '.join(map(str, _WEIGHTS.values()))}) AS score FROM t WHERE t MATCH ?"
        best += " AND rowid >= ? AND rowid < ? ORDER BY score DESC, rowid LIMIT ?"
        for ending in ("", "*") if words else ():  # if no word is there, then as the beginnings of words
            any_word = " OR ".join(f'"{word}"{ending}' for word in words)  # a term has no quote in it
            if found := dict(self._database.execute(best, (any_word, among.start, among.stop, count))):
                return found
        return {}


def terms(text: str, *, singles: bool = False, keep_all: bool = False) -> list[str]:
    """Split text into words. getUser gives itself, get and user; text with no spaces gives pairs of characters."""
    found: list[str] = []
    for match in _WORD.finditer(unicodedata.normalize("NFKC", text)):
        if run := match[1]:
            found += [run[at : at + 2] for at in range(len(run) - 1)] + [*run] * (singles or len(run) == 1)
        else:
            parts = _CAMEL.split(match[0])
            found += map(str.lower, [match[0], *parts] if parts[1:] else parts)
    return found if keep_all else [word for word in found if not _FUNCTION_WORDS.fullmatch(word)]


def best_of(by_words: Mapping[int, float], cosines: Mapping[int, float], count: int) -> list[int]:
    """Merge the two rankings, best first. Scores are added, as ranks would hide how sure each of the two is."""
    top, floor = max(by_words.values(), default=0) or 1, min(cosines.values(), default=0)
    scores = {at: cosines.get(at, floor) + _WORDS_SHARE * by_words.get(at, 0) / top for at in (*by_words, *cosines)}
    return heapq.nlargest(count, scores, scores.__getitem__)


def _spaced(name: str) -> str:
    return re.sub(r"[\W_]+", " ", _CAMEL.sub(" ", name)).strip()
