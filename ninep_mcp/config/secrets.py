"""Telling which text is secret, and keeping it out of entries and of what people see."""

import base64
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes

MASK = "***"  # in logs, which nobody writes back
MARKER = "***MASKED-BY-MCPFS***"  # in what an agent reads
MIN_SECRET = 4  # masking anything shorter would show it, by the holes it leaves

_SECRET_NAME = re.compile(
    r"(?i)token|secret|passw|passphrase|credential|cookie|authorization|signature|(?:api|access|private)[-_]?key"
    r"|(?<![a-z])(?:key|pass|pat|auth|dsn|sig)(?![a-z])|[-_]pwd"
)
_SURE_NAME = re.compile(  # it ends in the word: TOKEN_TTL and PROJECT_KEY are not such names
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|cookie|authorization|\Apwd|(?<![a-z])(?:pass|pat)|[-_]pwd"
    r"|(?:\A-*|(?:api|access|private|secret|license|app|auth|master)[-_]?)key)[-_]?[0-9]*\Z",
    re.IGNORECASE,
)
_NOT_THE_SECRET = re.compile(
    r"(?:[-_](?i:file|path|dir|url|uri|endpoint|type|mode|method|limit|name|id|sha|commit|region|scopes?|header|prefix"
    r"|provider|domain|host|user)|[a-z](?:Id|Name|Path|File|Url))\Z|(?i:max)"
)
# No words.
_MIXED = re.compile(r"(?<![^\W_])(?=[^\W_]{8})(?:[A-Za-z]*+[0-9]++[A-Za-z]|[^\W_]{16})|\A[^\s:/]+:[^\s/]+\Z")
_ISSUED = r"(?:gh[pousr]_|github_pat_|glpat-|[sr]k[-_]|xox[a-z]-|ntn_|eyJ|AIza)[-\w.]{12,}"
_RANDOM = re.compile(r"(?=\w{24})(?:\w*_)?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[^\W_]{20}\w*")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# As in a query, a connection string or JSON. A name is tried only from its start, so that the time is linear.
_PAIR = re.compile(
    r"""(?<![-\w.])([-\w.]++)(?=(?:\\?"\s*:|=| = |: )\s*(?:\\?"([^"\\]*)|'([^']*)|\{([^{}"]*)\}"""
    r"""|((?:(?:Bearer|Basic) )?[^\s;&,#"'{}[]+)))"""
)
_SCHEME = re.compile(r"\A(?:Bearer|Basic|Token)\s+", re.IGNORECASE)
_REFERS = re.compile(r"^\$\$\{|(?<!\$)\$\{")  # to a variable of the daemon's, or one for the server to expand
# These are in any text, so to mask them would spoil it; and nobody needs us to learn them.
_WELL_KNOWN = {"password", "passwd", "pass", "secret", "token", "admin", "root", "user", "guest", "test", "default"}
_WELL_KNOWN |= {"postgres", "mysql", "redis", "mongo", "example", "changeme", "true", "false", "none", "null"}


def is_secret_name(name: str) -> bool:
    """Return whether a name suggests a secret."""
    return bool(_SECRET_NAME.search(name)) and not _NOT_THE_SECRET.search(name)


def names_a_secret(name: str) -> bool:
    """Return whether a name leaves no doubt, whatever the value."""
    return name != "key" and bool(_SURE_NAME.search(name)) and not _NOT_THE_SECRET.search(name)


def stored(auth: Mapping[str, str]) -> set[str]:
    """Return an auth file's secrets. That is all of it, but for settings such as TOKEN_TTL that import once took."""
    return {value for key, value in auth.items() if not (_SECRET_NAME.search(key) and _is_setting(key, value))}


def _is_setting(name: str, value: str) -> bool:
    """Return whether a value is a mere setting, as 3600 is in TOKEN_TTL and SHOP in PROJECT_KEY."""
    is_key = name.lower().endswith("key") and len(value) >= 12 and re.search("[0-9]", value)
    return not (_SURE_NAME.search(name) or ("://" not in value and (is_key or _MIXED.search(value))))


def _is_named(name: str, value: str) -> bool:
    is_other = value.lower() in ("true", "false", "none") or re.match(r"(~|\.)?/|.*\.(json|pem)\Z", value)
    return (is_secret_name(name) or name.lower() == "pwd") and not is_other and not _is_setting(name, value)


def _is_token(value: str, name: str = "") -> bool:
    is_id = name and (_NOT_THE_SECRET.search(name) or re.fullmatch("[0-9a-f]+", value))
    return bool(re.fullmatch(_ISSUED, value) or (_RANDOM.fullmatch(value) and not is_id))


def in_value(name: str, value: str) -> Iterator[str]:
    """The secrets in the value of a variable, header or option."""
    if _is_named(name, value) or _is_token(value, name):
        yield _SCHEME.sub("", value)
    elif "://" in value:
        yield from filter(_is_token, re.split(r"[@#][0-9a-f]{40}\b|[/?&=#@]", value))  # not a commit
    yield from in_text(value)


def in_text(text: str) -> Iterator[str]:
    """The secrets that any text shows by their place: a URL's password, or the value in a pair such as password=X."""
    yield from _URL_PASSWORD.findall(text)
    for name, *forms in _PAIR.findall(text):
        if (value := "".join(forms)) and (_is_named(name, value) or re.fullmatch(_ISSUED, value)):
            yield _SCHEME.sub("", value)


def scrub(text: str) -> str:
    """Mask what looks like a secret, in text of which nothing is known."""
    text = re.sub(r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY).*?(?=-----END|\Z)", rf"\1-----{MASK}", text)
    for secret in sorted(in_text(text), key=len, reverse=True):
        text = re.sub(rf"(?<=[=:\s\"'{{]){re.escape(secret)}(?!\w)", MASK, text)
    option = re.compile(r"(?<!\S)(--[-\w]++ +)(\S+)")
    text = option.sub(lambda it: it[1] + MASK if names_a_secret(it[1].strip()) else it[0], text)
    return re.sub(rf"\b(?=[-\w.]*[0-9A-Z]){_ISSUED}|(?<=Bearer )[-\w.~+/=]{{8,}}", MASK, text)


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


def move_to_auth(entry: dict[str, Any], auth: dict[str, str]) -> list[str]:
    """Move an entry's literal secrets into its auth map, leaving ${auth.KEY}. Returns the keys that it now uses."""
    used: list[str] = []

    def replace(text: str, found: Iterable[str], hint: str) -> str:
        literal = sorted({it for it in found if it and not _REFERS.search(it)}, key=len, reverse=True)
        if not literal:
            return text
        # A reference that is already there is left whole.
        pattern = "|".join([r"\$\{[^{}]*\}", *map(re.escape, literal)])
        return re.sub(pattern, lambda it: it[0] if it[0] not in literal else f"${{auth.{store(it[0], hint)}}}", text)

    def store(secret: str, hint: str) -> str:
        secret = secret.replace("$${", "${")  # what is stored is not expanded
        base = key = re.sub(r"\W", "_", hint)
        number = 1
        while auth.get(key, secret) != secret:
            number += 1
            key = f"{base}_{number}"
        auth[key] = secret
        used.append(key)
        return key

    for section in ("env", "headers"):
        for name, value in entry.get(section, {}).items():
            is_bearer = section == "headers" and name.lower() == "authorization"
            # A key named token goes out as Bearer by itself, so no other header may take that name.
            hint = "token" if is_bearer else f"{name}_header" if name == "token" and section == "headers" else name
            entry[section][name] = replace(value, in_value(name, value), hint)
    for field in ("url", "proxy", "command"):
        if field in entry:
            entry[field] = replace(entry[field], in_words([entry[field]]), f"{field}_secret")
    words = entry.get("args", [])
    for at, (previous, word) in enumerate(zip(["", *words], list(words), strict=False)):
        option = previous if previous.startswith("-") and "=" not in previous else ""
        words[at] = replace(word, in_words([option, word]), "argument")
    return list(dict.fromkeys(used))


class Masker:
    def __init__(self, secrets: Iterable[str] = (), marker: str = MASK) -> None:
        """With MARKER, the text is data that must stay right. A short word or number is then masked only if whole."""
        self.secrets, self._marker = frozenset(secrets), marker
        forms = {form for secret in self.secrets for form in _forms(secret) if len(form) >= MIN_SECRET}
        self.forms = sorted((it for it in forms if marker == MASK or it not in _WELL_KNOWN), key=len, reverse=True)
        self.longest = len(self.forms[0]) if self.forms else 0

    def __call__(self, text: str) -> str:
        for form in self.forms:
            text = self.replace(form, text) if form in text else text
        return text

    def replace(self, form: str, text: str) -> str:
        if self._marker == MARKER and len(form) < 12 and (form.isalpha() or form.isdigit()):
            return re.sub(rf"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}})){form}(?![^\W_])", MARKER, text)
        return text.replace(form, self._marker)

    def unfinished(self, text: str) -> str:
        """Mask text whose end may be the start of a secret."""
        text = self(text)
        starts = (form[:size] for form in self.forms for size in range(MIN_SECRET, len(form)))
        size = max((len(start) for start in starts if text.endswith(start)), default=0)
        return text[:-size] + self._marker if size else text


def _forms(secret: str) -> Iterator[str]:
    """How a secret may come back: as it is, quoted for JSON or a URL, or a line at a time."""
    yield from (secret, quoted := json.dumps(secret)[1:-1], quoted.replace("/", r"\/"))
    yield from (json.dumps(secret, ensure_ascii=False)[1:-1], quote(secret, safe="", errors="replace"), unquote(secret))
    yield from (line.strip() for line in secret.splitlines() if len(line) >= 16)
