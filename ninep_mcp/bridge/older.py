"""Fit a result to a client of an older revision, which would else refuse all of it after the tool has run."""

from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.hub import contents
from ninep_mcp.hub.calls.result import Result
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.span import load

_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}  # the first revision that has each kind of block


def needs_fitting(result: Result, revision: str) -> bool:
    kinds = {"audio": result.has_audio, "resource_link": result.links}
    return result.is_bare_structure or any(has and revision < _SINCE[kind] for kind, has in kinds.items())


def fitted(result: Result, revision: str) -> bytes:
    fields: dict[str, jsontext.Text] = {**contents.members(load(result.json))}
    if result.is_bare_structure:
        fields["structuredContent"] = jsontext.join({"result": fields["structuredContent"]})
    for key, fit in (("content", _block), ("messages", _message)):
        if bytes(memoryview(fields.get(key, b""))[:1]) == b"[":
            fields[key] = b"[%b]" % b",".join([fit(each, revision) for each in paced(contents.elements(fields[key]))])
    return jsontext.join(fields)


def _message(raw: Raw, revision: str) -> bytes:
    """Fit the one block that a prompt's message has."""
    message = contents.members(raw) if contents.is_object(raw) else {}
    if "content" not in message:
        return bytes(raw)
    return jsontext.join({**message, "content": _block(message["content"], revision)})


def _block(raw: Raw, revision: str) -> bytes:
    """Give a link as text, and audio as an embedded resource."""
    block = contents.members(raw) if contents.is_object(raw) else {}
    kind = str(jsontext.loads(block.get("type")))
    if revision >= _SINCE.get(kind, ""):
        return bytes(raw)
    if kind == "resource_link":
        return jsontext.dumps({"type": "text", "text": f"[link {jsontext.loads(block.get('uri'))}]"})
    audio = {"uri": "audio://result", "mimeType": block.get("mimeType", "audio/*"), "blob": block.get("data", "")}
    return jsontext.dumps({"type": "resource", "resource": audio})
