"""Match a whole text against a glob or a regular expression. RE2 does it, so the time is linear in the text."""

import os
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

# What * spans has nothing that could end one address, word or step of a path and begin another.
# Besides letters and digits, words have marks, joiners, emoji, and a few signs of their own scripts.
_WORD = r"\pL\pM\pN\p{So}\x{200c}\x{200d}\x{1f3fb}-\x{1f3ff}\x{e0020}-\x{e007f}"
_WORD += r"\x{b7}\x{5f3}\x{5f4}\x{f0b}\x{2019}\x{30fb}_.+"
_WILDCARDS = {"**": f"[{_WORD}/-]*", "*": f"[{_WORD}-]*", "?": rf"[{_WORD}-]\pM*"}
_WIDE = {"**": ".*", "*": "[^/]*", "?": "[^/]"}
STAR = "* is letters, digits and _ . + -"


@dataclass
class Pattern:
    """Making one raises ValueError if the text is no pattern."""

    text: str
    is_glob: bool
    is_wide: bool = False  # for what must not match: in any case, over line breaks, and * spans all but a slash

    def __post_init__(self) -> None:
        import re2  # here, so that a daemon with no pattern does not load it

        text = unicodedata.normalize("NFC", self.text)
        if self.is_wide and not (text := os.path.expanduser(text)).startswith("/"):  # it may be in any folder
            text = f"**/{text.removeprefix('./')}"
        parts = re.split(r"(\*\*|\*|\?)", text)
        wildcards, options = _WIDE if self.is_wide else _WILDCARDS, re2.Options()
        source = "".join(wildcards.get(part) or re2.escape(part) for part in parts) if self.is_glob else self.text
        if self.is_glob and self.is_wide:  # ** may be no folder at all
            source = re.sub(r"\\/\.\*$", "(/.*)?", source.replace(r".*\/", "(.*/)?"))
        options.case_sensitive, options.dot_nl = not self.is_wide, self.is_wide
        options.log_errors, options.never_capture = False, True
        try:
            self._compiled: Any = re2.compile(source.encode(), options)
        except re2.error as error:
            raise ValueError(error.args[0].decode(errors="replace")) from None
        self.size: int = self._compiled.programsize  # the most steps that one byte of text can take

    def matches(self, text: str) -> bool:
        """A glob takes an accent as one character or as two, as programs differ in that."""
        text = unicodedata.normalize("NFC", text) if self.is_glob else text
        return self._compiled.fullmatch(text.encode()) is not None
