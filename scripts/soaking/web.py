"""A client of MCP over HTTP, which believes that an error status means that nothing was called."""

import contextlib
import http.client
import json
import time
from collections.abc import Iterator
from typing import Any

from measures.kit import HELLO

from ninep_mcp.formats.revisions import META, MODERN
from soaking.wire import PATIENCE, Failed

_ENVELOPE = {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": {}}


class Web:
    def __init__(self, port: int, token: str) -> None:
        self._link = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        self._token, self._session, self._ids = token, "", 0

    def call(self, server: str, arguments: bytes, *, is_modern: bool = False, drop_after: float = 0) -> dict[str, Any]:
        """Return the result. With drop_after, first send the request on a connection that is closed so much later."""
        params: dict[str, Any] = {"name": f"{server}__do", "arguments": json.loads(arguments)}
        with self._as_os_errors():
            if is_modern:
                params["_meta"] = _ENVELOPE
                headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": params["name"]}
            else:
                headers = {"Mcp-Session-Id": self._session or self._initialize()}
            self._ids += 1
            if drop_after:
                self._send("tools/call", params, headers)
                time.sleep(drop_after)
                self._link.close()
            self._send("tools/call", params, headers)
            body = (response := self._link.getresponse()).read()
        if response.status != 200:
            self._session = "" if response.status == 404 else self._session
            raise Failed(body, unsent=not drop_after)
        reply = json.loads(body.rpartition(b"\ndata: ")[2].removeprefix(b"data: "))
        assert reply["id"] == self._ids, f"a reply to the id {reply['id']}, which is not in use"
        return dict(reply.get("result", {"isError": True}))

    def close(self) -> None:
        with contextlib.suppress(OSError), contextlib.closing(self._link), self._as_os_errors():
            self._link.close()
            if self._session:
                self._link.request("DELETE", "/mcp", None, self._with_token({"Mcp-Session-Id": self._session}))
                self._link.getresponse().read()

    def _initialize(self) -> str:
        self._send("initialize", HELLO, {})
        (response := self._link.getresponse()).read()
        self._session = response.headers.get("Mcp-Session-Id", "")
        return self._session

    def _send(self, method: str, params: object, headers: dict[str, str]) -> None:
        message = {"jsonrpc": "2.0", "id": self._ids, "method": method, "params": params}
        self._link.request("POST", "/mcp", json.dumps(message), self._with_token(headers))

    def _with_token(self, headers: dict[str, str]) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}", **headers}

    @contextlib.contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except http.client.HTTPException:
            raise ConnectionResetError from None
