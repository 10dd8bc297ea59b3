"""A search by words among 10,000 tools, against a call."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random

from measures.kit import MOCK, ROOT, Figure, Wire, daemon, medians, timed
from ninep_mcp.clientlib.paths import search as ask
from ninep_mcp.ninep.client import Client


def many_tools() -> dict[str, object]:
    """Return 100 servers of 100 tools. Their words are drawn from the manual, so that some are common and most rare."""
    random = Random(1)
    words = [each for each in (ROOT / "man/mcpfs.4").read_text().split() if each.isalpha() and each.islower()]

    def tool(number: int) -> object:
        text = partial(random.choices, words)
        arguments = {name: {"type": "string", "description": " ".join(text(k=6))} for name in text(k=3)}
        name = "_".join([*text(k=2), str(number)])
        return {"name": name, "description": " ".join(text(k=30)), "inputSchema": {"properties": arguments}}

    lists = (json.dumps({"tools": [tool(number) for number in range(100)]}) for _ in range(100))
    return {f"s{number}": {"command": MOCK, "env": {"MOCK": each}} for number, each in enumerate(lists)}


QUERY = b"read the last result of a call from the server\0"


def search(scratch: Path) -> Iterator[Figure]:
    with daemon(scratch, {"m": {"command": MOCK}, **many_tools()}), Client(str(scratch / "mcp")) as client:
        while client.read(["INDEX"]).count(b"\t") < 20_000:
            pass
        assert ask(client, QUERY)[0] == 0
        wire, call = Wire(scratch / "mcp"), Wire.call({"text": "hello"})
        mine, other = medians(partial(timed, ask, client, QUERY), partial(timed, wire.converse, call), each=50)
    yield Figure("10,000 tools, search", f"{mine:.1f} against {other:.2f} ms for a call", mine / other)
