"""Find the URLs in a call's arguments. A tool that only reads can still carry data out, by fetching one."""

import html
import re
from collections.abc import Iterator
from urllib.parse import unquote

from ninep_mcp.formats.address import ascii_host
from ninep_mcp.runtime.pacing import Pacer
from ninep_mcp.schema.shape import Shape

# As a browser reads one: with slashes that lean either way, or with none, and without its tabs and line breaks.
_WEB = r"\b(https?|s?ftp|wss?|ssh|mailto):\S"
_URL = re.compile(rf"[a-z0-9]:[/\\]{{2}}|{_WEB}|\bfile:/|(?<![a-z0-9])www\.", re.IGNORECASE)
_DROPPED = str.maketrans("", "", "\t\r\n")
_NAME = re.compile(r"(?i:urls?|hrefs?)(?![a-z])|(^|[^A-Za-z]|(?=[A-Z]))(?i:(uri|link|endpoint|website)s?)(?![a-z])")
_FORMATS = ("url", "uri", "iri", "uri-reference", "iri-reference", "uri-template")
_PLAIN = re.compile(r"(?ai:https?)://([^\s/?#:@\\%[\]]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?([/?#][^ \\]*)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# What a mail or chat program may show as a link. Only the start of one is consumed, as its path may hold another.
_HOST = r"(?:[^\s/?#]|[\t\r\n](?=[.@])){1,300}"
_START = r"(?<=[a-z0-9]:)[/\\]{2}|(?<=[(=\"'<])\s?[/\\]{2}|\b(?:https?|s?ftp|wss?|ssh|mailto|javascript):"
_DOMAIN = r"(?:(?:[-\w]{1,63}+\.){1,9}[^\W\d_]{2,24}|[0-9]{1,3}(?:\.[0-9]{1,3}){3})(?::[0-9]{1,5})?"
_BARE = rf"(?<![a-z0-9])(?=(www\.{_HOST}))|(?<![-\w./@])(?=({_DOMAIN})(?:/|[?#]\w))"
_MAY_LINK = re.compile(r"[/:&%?#\\]|(?i:www\.)")
_LINK = re.compile(rf"(?:{_START})[/\\\t\r\n]*+(?=({_HOST}))|{_BARE}", re.IGNORECASE)


def has_url(arguments: object, schema: Shape) -> bool:
    """Return whether any text has a scheme or www., or is the value of what is named or formatted as a URL."""
    left, pace = [(arguments, schema, False)], Pacer()
    while left:
        pace()
        value, shape, is_url = left.pop()
        is_url = is_url or any(part.get("format") in _FORMATS for part in shape.parts)
        if isinstance(value, list):
            inner = shape.children("items", "prefixItems", "additionalItems")
            left += [(item, inner, is_url) for item in value]
        elif isinstance(value, dict):
            other, no_shape = shape.children("additionalProperties", "patternProperties"), Shape(None)
            for name, member in value.items():
                left.append((name, no_shape, is_url))
                left.append((member, shape.properties.get(name, other), is_url or bool(_NAME.search(name))))
        elif (is_url and value and value is not True) or (isinstance(value, str) and _is_in(value)):
            return True
    return False


def plain_host(url: str) -> tuple[str, str] | None:
    """Return the host and the :PORT of a web URL on which all parsers agree: no user, backslash or escape in those."""
    if not (found := _PLAIN.fullmatch(url)) or _CONTROL.search(url) or not (name := ascii_host(found[1])):
        return None
    return name, found[2] or (":443" if url[4] in "sS" else ":80")


def linked_hosts(text: str) -> Iterator[str]:
    """Give the host of each link in a text. An odd one is given as it is written, so it passes for no other."""
    for form in {text, html.unescape(unquote(text))} if _MAY_LINK.search(text) else ():
        yield from ((it[1] or it[2] or it[3]).rstrip(".,;:!)]>\"'*`").lower() for it in _LINK.finditer(form))


def leads_out(uri: str) -> bool:
    """Return whether the URI of a resource is a URL of the web, or has a URL after its own scheme."""
    is_web = re.match(_WEB, uri.strip().translate(_DROPPED), re.IGNORECASE)
    return bool(is_web) or _is_in(unquote(uri).partition(":")[2])


def _is_in(text: str) -> bool:
    return bool(_URL.search(text) or _URL.search(text.translate(_DROPPED)))
