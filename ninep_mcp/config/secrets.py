"""Telling which text is secret, and keeping it out of what people see."""

import base64
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, unquote, unquote_to_bytes

MASK = "***"
MIN_SECRET = 4  # masking anything shorter would show it, by the holes it leaves

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|authorization|signature|(?:api|access|private)[-_]?key"
    r"|(?<![a-z])(?:key|pass|pat|auth|dsn|sig)(?![a-z])",
    re.IGNORECASE,
)
_NOT_THE_SECRET = re.compile(r"[-_](?:file|path|dir|url|uri|endpoint|type|mode|method|limit|name)\Z|max", re.IGNORECASE)
_TOKEN = re.compile(
    r"(?:gh[pousr]_|github_pat_|glpat-|sk[-_]|xox[a-z]-|ntn_|eyJ)[-\w.]{12,}|(?=\w*\d)(?=\w*[A-Za-z])\w{24,}"
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_URL_PARAMETER = re.compile(r"[?&;]([^=&;#\s]+)=([^&;#\s]+)")
_SCHEME = re.compile(r"\A(?:Bearer|Basic|Token)\s+", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_THE_SECRET.search(name)


def in_value(name: str, value: str) -> Iterator[str]:
    """The secrets in the value of a variable, header or option."""
    is_setting = value.lower() in ("true", "false", "none") or value.startswith(("/", "~/", "./"))
    if (is_secret_name(name) and not is_setting) or _TOKEN.fullmatch(value):
        yield _SCHEME.sub("", value)
        return
    if "://" in value:
        yield from _URL_PASSWORD.findall(value)
        yield from (secret for key, secret in _URL_PARAMETER.findall(value) if is_secret_name(key))
        yield from filter(_TOKEN.fullmatch, re.split(r"[/?&=#@]", value))
    # Headers given as JSON in one variable.
    for key, inner in re.findall(r'"([^"\\]+)"\s*:\s*"([^"\\]+)"', value):
        yield from in_value(key, inner)


def split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()


def in_words(words: Sequence[str]) -> Iterator[str]:
    """The secrets in a command line: --token X, --token=X, TOKEN=X, "Authorization: X", and in URLs."""
    for previous, word in zip(["", *words], words, strict=False):
        # A line for a shell, as after sh -c. A header, or the value of an option, is one word whatever it holds.
        is_value = (previous.startswith("-") and is_secret_name(previous)) or re.match(r"--?[-\w]+=|[-\w]+:\s", word)
        if not is_value and len(parts := split(word)) > 1:
            yield from in_words(parts)
            continue
        if pair := re.fullmatch(r"([-\w.]+)(?:=|:(?!//)\s*)(.+)", word, re.DOTALL):
            yield from in_value(pair[1], pair[2])
            if pair[1].startswith("-") and not is_secret_name(pair[1]):  # --header=Authorization:X
                yield from in_words([pair[2].lstrip("-")])
        if not word.startswith("-"):
            yield from in_value(previous if previous.startswith("-") and "=" not in previous else "", word)


def as_basic(url: str) -> Iterator[str]:
    """The form in which a URL's user and password go to the server, and may come back."""
    if found := re.search(r"://([^/\s@]*:[^/\s]*)@", url):
        yield base64.b64encode(unquote_to_bytes(found[1])).decode()


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = frozenset(secrets)
        forms = {form for secret in self.secrets for form in _forms(secret) if len(form) >= MIN_SECRET}
        self.forms = sorted(forms, key=len, reverse=True)
        self.longest = len(self.forms[0]) if forms else 0

    def __call__(self, text: str) -> str:
        for form in self.forms:
            text = text.replace(form, MASK)
        return text

    def unfinished(self, text: str) -> str:
        """Mask text whose end may be the start of a secret."""
        text = self(text)
        starts = (form[:size] for form in self.forms for size in range(MIN_SECRET, len(form)))
        size = max((len(start) for start in starts if text.endswith(start)), default=0)
        return text[:-size] + MASK if size else text


def _forms(secret: str) -> Iterator[str]:
    """How a secret may come back: as it is, quoted for JSON or a URL, or a line at a time."""
    yield from (secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace"), unquote(secret))
    yield from (line.strip() for line in secret.splitlines() if len(line) >= 16)
