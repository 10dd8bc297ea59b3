"""The HTTP+SSE pair of revision 2024-11-05: one GET stream carries every reply, and names where to POST."""

import contextlib
import errno
from urllib.parse import urljoin

from ninep_mcp.errors import Error
from ninep_mcp.mcp.rpc import Exchange
from ninep_mcp.mcp.transport import sse, web
from ninep_mcp.mcp.transport.http import EVENT_STREAM, Http, body_start, is_stream
from ninep_mcp.mcp.transport.web import Response
from ninep_mcp.runtime.pacing import Pacer
from ninep_mcp.runtime.waits import Flag


class HttpSse(Http):
    name = "sse"
    _endpoint = ""

    def open(self) -> "HttpSse":
        self._turn = Flag()
        self._spawn(self._listen)
        return self

    def _post(self, message: bytes, exchange: Exchange | None) -> Response:
        return self._request("POST", self._endpoint, {"Content-Type": "application/json"}, message, exchange)

    def _exchange(self, exchange: Exchange) -> None:
        response = self._post(exchange.message, exchange)
        if response.status_code >= 300:
            raise self._rejection(response, exchange)
        body_start(response)

    def _listen(self) -> None:
        problem = Error(errno.ENOTCONN, "the server ended its event stream")
        try:
            with self._request("GET", self._url, {"Accept": EVENT_STREAM}, None, None) as response:
                if not is_stream(response):
                    raise self._rejection(response, None)
                parser, pace = sse.Parser(self.max_message), Pacer()
                for chunk in web.chunks(response):
                    for event in parser.feed(chunk, pace):
                        if event.name == "message":
                            self.receive(event.data)
                        elif event.name == "endpoint" and not self._endpoint:
                            self._take_endpoint(response.url, event.data.data.decode(errors="replace").strip())
        except Error as error:
            problem = error
        self._retire(problem)
        self.close()

    def _take_endpoint(self, base: str, reference: str) -> None:
        with contextlib.suppress(ValueError):
            if web.origin(endpoint := urljoin(base, reference)) == web.origin(base):
                self._endpoint = endpoint
                return self._turn.set()
        raise Error(errno.ENOTCONN, "the server wants messages sent to another origin, which would get our secrets")
