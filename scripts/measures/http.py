"""A call over HTTP against mcp-proxy in front of the same server, and 200 clients at once."""

import contextlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from measures.kit import MOCK, Figure, Http, Stdio, daemon, environment, free_port, medians, timed
from measures.latency import encoded, proxy

CLIENTS, CALLS = 200, 10


def http(scratch: Path) -> Iterator[Figure]:
    def be_a_client(number: int) -> int:
        """Return how many of its calls were answered rightly. The first ends only when every client's has come."""
        with contextlib.closing(ours()) as client:
            wishes = [{"text": f"{number} {at}", **({} if at else {"meet": CLIENTS})} for at in range(CALLS)]
            calls = [{"method": "tools/call", "params": {"name": "do", "arguments": each}} for each in wishes]
            replies = list(map(client.post, calls))
        return sum(it["result"]["content"][0]["text"] == wish["text"] for it, wish in zip(replies, wishes, strict=True))

    env, port, call = environment(scratch), free_port(), {"name": "do", "arguments": {"text": "hello"}}
    view = {"allow": "m/*", "listen": f"http://127.0.0.1:{port}/mcp"}
    (scratch / "mcpfs.yaml").write_text(json.dumps({"views": {"team": view}}))
    (scratch / "tokens.json").write_text('{"team/bench": "for-the-bench"}')
    ours = partial(Http, port, "/mcp/m", {"Authorization": "Bearer for-the-bench"})
    with contextlib.ExitStack() as stack:
        stack.enter_context(daemon(scratch, {"m": {"command": MOCK}}))
        stack.callback((direct := Stdio(MOCK, env)).process.communicate)
        clients = stack.enter_context(contextlib.closing(ours())), stack.enter_context(proxy(MOCK, env))
        ways = [partial(direct.exchange, encoded(call)), *(each.repeater(call) for each in clients)]
        bare, mine, peer = medians(*(partial(timed, way) for way in ways), each=500)
        detail = f"adds {mine - bare:.2f} against mcp-proxy's {peer - bare:.2f} ms, to {bare:.2f}"
        yield Figure("call over HTTP", detail, (mine - bare) / (peer - bare), 1)
        with ThreadPoolExecutor(CLIENTS) as pool:
            right = sum(pool.map(be_a_client, range(CLIENTS)))
        detail = f"{right} of {CLIENTS * CALLS} calls answered rightly"
        yield Figure(f"{CLIENTS} clients at once", detail, right / (CLIENTS * CALLS), 1, at_least=True)
