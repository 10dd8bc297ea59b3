"""A view as MCP over HTTP."""

import contextlib
import http.client
import itertools
import json
import os
import re
import resource
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client
from remote import sdk_entry
from rig import SERVERS, Rig, eventually, program

from ninep_mcp import client as python

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("streamable")]
OLD, NEW, META = "2025-11-25", "2026-07-28", "io.modelcontextprotocol/"
eras = pytest.mark.parametrize("era", [OLD, NEW])
LOCAL, KEY = "http://127.0.0.1:0/mcp", "made-up-key-7f3a9c1e5b"
QUESTION = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
MIRRORING = {"name": "where", "inputSchema": {"properties": {"a": {"type": "string", "x-mcp-header": "Of_A"}}}}
TOKENS = {"team": "plain", "team/ci": "of-ci", "team/bob": "of-bob", "small": "of-small", "tls": "of-tls"}
TOKENS |= {"small/other": "of-other", "careful": "of-careful"}
numbers = itertools.count(1)


def url_of(rig, view):
    return next(each for each in rig.report()["views"][view] if "://" in each)


@pytest.fixture(scope="module")
def daemon():
    rig = Rig()
    rules = [{"tools": "m/wipe", "approve": True}, {"tools": "m/echo", "require": {"text": {"one_of": ["fine"]}}}]
    rules += [{"tools": "@a/n/say", "approve": True}]
    everything = {"allow": "*/*", "resources": "*", "prompts": "*"}
    views = {
        "team": {**everything, "deny": "m/peek", "rules": rules, "listen": [LOCAL, "tcp!127.0.0.2!0"]},
        "small": {"allow": "m/*", "limits": {"connections": 3, "arguments": 1000}, "listen": "http://127.0.0.3:0"},
        "careful": {**everything, "approve": "writes", "listen": "http://127.0.0.4:0"},
        "tls": {**everything, "listen": "https://[::1]:0/mcp"},
    }
    rig.save("tokens.json", json.dumps(TOKENS))
    servers = {"m": rig.mock({"echoes": True}, env={"API_KEY": KEY}), "s": sdk_entry("sdk2")}
    servers["@a/n"] = rig.mock({"tools": [MIRRORING], "echoes": True})
    yield rig.serve(servers, json.dumps({"views": views}))
    logs = rig.log() + rig.run("audit", "--json").stdout
    rig.close()
    assert not any(token in logs for token in TOKENS.values())


class Client:
    """Each request has a connection of its own."""

    def __init__(self, url, era=OLD, token="of-ci", path=""):
        self.url, self.era, self.path, self.open = urlsplit(url), era, f"/mcp{path}", []
        self.headers = {"Authorization": f"Bearer {token}"}
        self._hello = {"protocolVersion": era, "clientInfo": {"name": "tester", "version": "7"}}
        if era != NEW:
            response = self.send("initialize", **self._hello, capabilities={"elicitation": {}})
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
            assert next(messages(response))["result"]["protocolVersion"] == era
            assert self.post({"method": "notifications/initialized"}).status == 202
        self.headers["MCP-Protocol-Version"] = era

    def request(self, verb, body=None, headers=None):
        connection = http.client.HTTPConnection(self.url.hostname, self.url.port, timeout=30)
        given = {key: value for key, value in {**self.headers, **(headers or {})}.items() if value is not None}
        connection.request(verb, self.path, body, given)
        self.open.append(connection)
        return connection

    def post(self, message, headers=None):
        return self.request("POST", json.dumps({"jsonrpc": "2.0", **message}), headers).getresponse()

    def start(self, method, number=None, headers=None, **params):
        mirrored = {}
        if self.era == NEW:
            envelope = {**self._hello, "clientCapabilities": {"elicitation": {}}}
            params["_meta"] = {**params.get("_meta", {}), **{META + key: it for key, it in envelope.items()}}
            mirrored = {"Mcp-Method": method, "Mcp-Name": params.get("name", params.get("uri"))}
        message = {"jsonrpc": "2.0", "id": number or next(numbers), "method": method, "params": params}
        return self.request("POST", json.dumps(message), mirrored | (headers or {}))

    def send(self, method, **params):
        return self.start(method, **params).getresponse()

    def ask(self, method, **params):
        *_, reply = messages(self.send(method, **params))
        self.close()
        return reply.get("result", reply.get("error"))

    def call(self, tool, arguments, **more):
        return self.ask("tools/call", name=tool, arguments=arguments, **more)

    def close(self):
        while self.open:
            self.open.pop().close()


def messages(response):
    if response.headers["Content-Type"] == "application/json":
        yield json.load(response)
    else:
        yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def text(result):
    return result["content"][0]["text"]


def runs(rig, mark):
    return [each for each in rig.journal("call") if each["arguments"].get("text") == mark]


def was_cancelled(rig, mark):
    return runs(rig, mark)[0]["id"] in [each["id"] for each in rig.journal("cancel")]


def audited(rig):
    return [json.loads(line) for line in next(rig.home.glob("**/audit*.jsonl")).read_text().splitlines()]


def raw(url, data):
    """Return all that is sent back for these bytes."""
    with socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), 30) as sock:
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionResetError):
            return sock.makefile("rb").read()
    return b""


@pytest.fixture
def team(daemon):
    return url_of(daemon, "team")


@pytest.mark.parametrize("era", ["2025-03-26", "2025-06-18", OLD, NEW])
def test_the_three_urls(daemon, team, era):
    def tools(client):
        return [each["name"] for each in client.ask("tools/list")["tools"]]

    flat, compact, one = (Client(team, era, path=path) for path in ("", "?compact", "/m"))
    assert tools(one) == ["echo", "do", "wipe"] and tools(compact) == ["list_tools", "use_tool"]
    assert {"m__do", "a_n__where"} <= set(tools(flat))
    assert text(flat.call("m__do", {"text": "a"})) == "a" and text(one.call("do", {"text": "b"})) == "b"
    assert text(compact.call("use_tool", {"tool_name": "m__do", "arguments": {"text": "c"}})) == "c"
    assert [one.call(name, {})["code"] for name in ("peek", "m__do", "where")] == [-32602] * 3
    assert "Mcp-Session-Id" not in flat.send("tools/list").headers


def test_one_server_has_its_own_uris_and_instructions(team):
    one = Client(team, NEW, path="/s")
    assert one.ask("tools/list")["tools"] and "Add first." in one.ask("server/discover")["instructions"]
    assert [each["uri"] for each in one.ask("resources/list")["resources"]] == ["notes://all"]
    assert one.ask("resources/read", uri="notes://all")["contents"][0]["uri"] == "notes://all"
    assert Client(team, NEW, path="/nobody").send("tools/list").status == 404


@eras
def test_rules_masking_approval_and_the_audit_log(daemon, team, era):
    client = Client(team, era)
    assert client.call("m__echo", {"text": "not fine"})["isError"] and not runs(daemon, "not fine")
    assert text(client.call("m__do", {"env": "API_KEY"})) == "***MASKED-BY-MCPFS***"
    stream = messages(client.send("tools/call", name="m__wipe", arguments={"text": era}, _meta={"progressToken": 1}))
    assert "approval" in next(stream)["params"]["message"] and not runs(daemon, era)
    (waiting,) = daemon.ls(".approvals")
    assert json.loads(daemon.read(f".approvals/{waiting}/request"))["client"]["token"] == "ci"
    daemon.write(f".approvals/{waiting}/ctl", "approve")
    assert text(list(stream)[-1]["result"]) == era
    who = eventually(lambda: [it["client"] for it in audited(daemon) if it.get("arguments") == {"text": era}])[0]
    assert (who["token"], who["kind"], who["peer"].split("!")[0]) == ("ci", "bridge tester 7", "http")


@eras
def test_a_large_result_and_a_chunked_body(team, era):
    client = Client(team, era)
    assert text(client.call("m__do", {"text": "é\n", "times": 700_000})) == "é\n" * 700_000
    if era == OLD:
        body = json.dumps({"id": "c", "method": "tools/call", "params": {"name": "m__do"}}, indent=1).encode()
        assert text(json.load(client.request("POST", iter([body[:9], body[9:]])).getresponse())["result"]) == "do"


def test_a_batch_of_the_first_revision(team):
    batch = [{"id": n, "method": "tools/call", "params": {"name": "m__do", "arguments": {"text": n}}} for n in "ab"]
    body = json.dumps([*batch, {"method": "notifications/initialized"}])
    replies = messages(Client(team, "2025-03-26").request("POST", body).getresponse())
    assert {each["id"]: text(each["result"]) for each in replies} == {"a": "a", "b": "b"}
    assert Client(team).request("POST", body).getresponse().status == 400


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": "Bearer of-small"}, 401),
        ({"Authorization": "Basic of-ci"}, 401),
        ({"Authorization": "Bearer of-bob"}, 404),
        ({"Authorization": "Bearer plain"}, 404),
        ({"Host": "example.com"}, 403),
        ({"Host": "127.0.0.1.example.com:80", "Origin": "http://127.0.0.1.example.com:80"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Mcp-Session-Id": None}, 400),
        ({"Mcp-Session-Id": "0" * 32}, 404),
        ({"MCP-Protocol-Version": "1999-01-01"}, 400),
        ({"X-Padding": "x" * 16384}, 400),
    ],
)
def test_what_is_refused_calls_nothing(daemon, team, headers, status):
    client = Client(team)
    assert client.send("tools/call", headers=headers, name="m__do", arguments={"text": "no"}).status == status
    assert client.call("m__do", {}, headers={"Origin": team.removesuffix("/mcp")}) and not runs(daemon, "no")


def test_the_headers_of_the_newest_revision_must_match_the_body(daemon, team):
    def status(**headers):
        given = {"Mcp-Param-Of_A": "=?base64?w6k=?=", **{key.replace("__", "-"): it for key, it in headers.items()}}
        response = Client(team, NEW, path="/a_n").send("tools/call", headers=given, name="where", arguments={"a": "é"})
        return response.status, json.load(response).get("error", {}).get("code")

    for name in ("Mcp__Method", "Mcp__Name", "MCP__Protocol__Version", "Mcp__Param__Of_A"):
        assert status(**{name: None}) == status(**{name: OLD}) == (400, -32020)
    assert {"a": "é"} not in daemon.called()
    assert status() == status(Mcp__Name="=?base64?d2hlcmU=?=") == (200, None)


def test_malformed_requests_leave_no_trace(daemon, team):
    head = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer of-ci\r\n"
    for data in (
        b"Bearer of-ci of-ci of-ci\r\n\r\n",
        b"GET /mcp?of-ci HTTP/1\r\n\r\n",
        b"GET /mcp?of-ci\r\n\r\n",
        head + b"no colon\r\n\r\n",
        head + b"a: b\r\n" * 200 + b"\r\n",
        head + b"Content-Length: of-ci\r\n\r\n",
        head + b"Content-Length: 100\r\n\r\n{",
        head + b"Transfer-Encoding: chunked\r\n\r\nof-ci\r\n",
        head + b"Content-Length: 2\r\n\r\n\xff\xfe",
        head + b"Mcp-Session-Id: \xff\r\nOrigin: \xff\r\n\r\n",
        head + b"Mcp-Session-Id: \xff\r\n\r\n",
        b"POST /mcp HTTP/1.1\r\nHost: \xff\r\nAuthorization: \xff\r\n\r\n",
    ):
        assert re.match(rb"HTTP/1.1 4|\Z", raw(team, data)), data
    assert daemon.log().count("\n") == 1, daemon.log()


def test_an_older_clients_call_outlasts_its_connection_and_is_not_repeated(daemon, team):
    client, call = Client(team), {"name": "m__do", "arguments": {"text": "once", "silent": True}, "number": "same"}
    connection = client.start("tools/call", **call)
    eventually(lambda: runs(daemon, "once"))
    connection.close()
    again = client.send("tools/call", **call)
    assert again.status == 200 and "outcome is unknown" in json.load(again)["error"]["message"]
    assert client.request("GET", headers={"Last-Event-ID": "1"}).getresponse().readline() == b":\n"
    assert not was_cancelled(daemon, "once")
    assert client.post({"method": "notifications/cancelled", "params": {"requestId": "same"}}).status == 202
    eventually(lambda: was_cancelled(daemon, "once"))
    assert "already used" in client.ask("tools/call", **call)["message"] and len(runs(daemon, "once")) == 1


def test_a_newer_client_cancels_only_its_own_call_and_by_hanging_up(daemon, team):
    one, other = Client(team, NEW), Client(team, NEW)
    connection = one.start("tools/call", 1, name="m__do", arguments={"text": "mine", "silent": True})
    eventually(lambda: runs(daemon, "mine"))
    assert other.post({"method": "notifications/cancelled", "params": {"requestId": 1}}).status == 202
    assert text(other.call("m__do", {"text": "other"}, number=1)) == "other" and not was_cancelled(daemon, "mine")
    connection.close()
    eventually(lambda: was_cancelled(daemon, "mine"))


def test_a_call_whose_session_is_deleted_is_not_said_to_have_no_session(daemon, team):
    client = Client(team)
    connection = client.start("tools/call", name="m__do", arguments={"text": "deleted", "silent": True})
    eventually(lambda: runs(daemon, "deleted"))
    assert client.request("DELETE").getresponse().status == 200
    response = connection.getresponse()
    assert (response.status, list(messages(response))) == (200, [])
    assert client.send("ping").status == 404 and eventually(lambda: was_cancelled(daemon, "deleted"))


def test_only_the_client_that_was_asked_can_answer(team):
    yes, no = {"action": "accept", "content": {}}, {"action": "decline"}
    client, other = Client(team, path="/a_n"), Client(team, token="of-bob", path="/a_n")
    stream = messages(client.send("tools/call", name="where", arguments={"ask": QUESTION}))
    question = next(stream)
    for who, answer in ((other, no), (client, yes)):
        assert who.post({"id": question["id"], "result": answer}).status == 202
    assert json.loads(text(next(stream)["result"])) == yes
    client, other = Client(team, NEW, path="/a_n"), Client(team, NEW, "of-bob", "/a_n")
    paused = client.call("where", {"ask": QUESTION})
    more = {"requestState": paused["requestState"], "inputResponses": dict.fromkeys(paused["inputRequests"], yes)}
    assert "no call that is waiting" in other.call("where", {}, **more)["message"]
    assert json.loads(text(client.call("where", {"ask": QUESTION}, **more))) == yes
    assert "no call that is waiting" in client.call("where", {"ask": QUESTION}, **more)["message"]


def test_completions_are_masked_and_do_not_go_round_a_rule_or_approval(daemon, team):
    def values(path, prompt, url=team, token="of-ci"):
        ref, argument = {"type": "ref/prompt", "name": prompt}, {"name": "text", "value": KEY}
        found = Client(url, OLD, token, path).ask("completion/complete", ref=ref, argument=argument)
        return found.get("code") or found["completion"]["values"]

    assert values("", "m__say") == values("/m", "say") == ["say", "***MASKED-BY-MCPFS***"]
    assert (values("/a_n", "say"), values("/s", "greet"), values("/m", "greet")) == ([], [], -32602)
    assert values("/m", "say", url_of(daemon, "careful"), "of-careful") == []


def test_half_an_emoji_in_a_clients_name_does_not_keep_its_call_out_of_the_audit_log(daemon, team):
    client = Client(team, NEW)
    client._hello["clientInfo"] = {"name": "half\ud83d"}
    assert text(client.call("m__do", {"text": "by half"})) == "by half"
    (line,) = eventually(lambda: [each for each in audited(daemon) if each.get("arguments") == {"text": "by half"}])
    assert (line["outcome"], line["client"]["kind"]) == ("done", "bridge half\ufffd")


@eras
def test_changes_of_lists(team, era):
    listener = Client(team, era, path="/a_n")
    if era == OLD:
        stream = messages(listener.request("GET").getresponse())
    else:
        stream = messages(listener.send("subscriptions/listen", notifications={"toolsListChanged": True}))
        assert next(stream)["method"] == "notifications/subscriptions/acknowledged"
    Client(team).call("a_n__where", {"tools": [MIRRORING, {"name": era}]})
    assert next(stream)["method"] == "notifications/tools/list_changed"
    assert era in [each["name"] for each in listener.ask("tools/list")["tools"]]


def test_named_tokens_on_every_listener_and_revoking_one(daemon, team):
    token = daemon.run("token", "team", "--name", "brief").stdout.strip()
    assert daemon.run("token", "team", "--list").stdout.split() == ["-", "bob", "brief", "ci"]
    older, newer, kept = Client(team, OLD, token), Client(team, NEW, token), Client(team)
    for client in (older, newer):
        client.start("tools/call", name="m__do", arguments={"text": f"revoked {client.era}", "silent": True})
        eventually(lambda: runs(daemon, f"revoked {client.era}"))  # noqa: B023
    older.close()
    body = b'{"id":"late","method":"tools/call","params":{"name":"m__do","arguments":{"text":"half sent"}}}'
    half_sent = kept.request("POST", body[:9], {"Content-Length": str(len(body)), **older.headers})
    with python.connect(address=daemon.report()["views"]["team"][0], token=token) as by_tcp:
        by_tcp.call("m", "do", {"text": "by tcp"})
        daemon.run("token", "team", "--name", "brief", "--revoke")
        assert not [each for each in daemon.report()["clients"] if each["peer"].startswith("tcp!")]
    eventually(lambda: all(was_cancelled(daemon, f"revoked {era}") for era in (OLD, NEW)))
    with contextlib.suppress(ConnectionError):
        half_sent.send(body[9:])
        assert half_sent.getresponse().status == 401
    assert (older.send("ping").status, kept.send("ping").status) == (401, 200)
    local = daemon.run("token", "tls", "--name", "local").stdout.strip()
    with python.connect(address=daemon.view("tls").socket, token=local) as by_socket:
        by_socket.call("m", "do", {"text": "by socket"})
    for mark, name in (("by tcp", "brief"), ("by socket", "local")):
        lines = eventually(lambda: [it for it in audited(daemon) if it.get("arguments") == {"text": mark}])  # noqa: B023
        assert lines[0]["client"]["token"] == name
    assert "no such token" in daemon.run("token", "team", "--name", "brief", "--revoke", status=1).stderr
    assert json.loads((daemon.config / "tokens.json").read_text()) == {**TOKENS, "tls/local": local}
    assert daemon.run("token", "team").stdout == "plain\n"


def test_the_limits_are_the_views_own(daemon, team):
    def connections():
        return [each for each in daemon.report()["clients"] if each["view"] == "small"]

    def session(token="of-small"):
        eventually(lambda: not connections())
        (client := Client(url, token=token)).close()
        eventually(lambda: not connections())
        return client

    url = url_of(daemon, "small")
    for _ in range(3):  # sessions that another token has left behind lock no one out
        left = session("of-other")
    first, second = session(), session()
    assert (first.send("ping").status, left.send("ping").status) == (404, 200)
    first.close(), left.close()
    others = [second, left, session("of-other")]
    for body, headers in ((b"", {"Content-Length": str(1 << 40)}), (iter([b" " * 70000]), {})):
        assert others[0].request("POST", body, headers).getresponse().status == 413
        others[0].close()
    eventually(lambda: not connections())
    assert [each.request("GET").getresponse().status for each in others] == [200] * 3
    refused = first.send("ping")
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1") and b"on connections (3)" in refused.read()
    assert Client(team).ask("ping") == {}


def test_two_hundred_clients_at_once(team):
    def call(number):
        return text(Client(team, (OLD, NEW)[number % 2]).call("m__do", {"text": str(number), "meet": 200}, number=7))

    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(call, range(200))) == list(map(str, range(200)))


def trusted(rig):
    path = str(rig.home / "trusted.pem")
    subprocess.run([program("openssl"), "x509", "-in", rig.config / "tls.pem", "-out", path], check=True)
    return path


@eras
def test_the_python_client_over_tls(daemon, era):
    progress, context = [], ssl.create_default_context(cafile=trusted(daemon))

    async def answer(context, params):
        return mcp.types.ElicitResult(action="accept", content={"name": "py"})

    async def note(amount, total, message):
        progress.append(amount)

    async def use():
        headers = {"Authorization": "Bearer of-tls"}
        web = httpx2.AsyncClient(headers=headers, verify=context, trust_env=False, timeout=60)
        server = streamable_http_client(url_of(daemon, "tls") + "/s", http_client=web)
        mode = "legacy" if era == OLD else "auto"
        async with web, mcp.Client(server, mode=mode, elicitation_callback=answer) as client:
            assert client.protocol_version == era
            assert "a/b c.é" in [tool.name for tool in (await client.list_tools()).tools]
            assert (await client.call_tool("a/b c.é", {})).content[0].text == "odd"
            slow = await client.call_tool("slow", {"text": "x", "seconds": 0.1}, progress_callback=note)
            assert (slow.structured_content, progress) == ({"result": "x"}, [1])
            assert (await client.call_tool("hello", {})).content[0].text == "pypy"

    anyio.run(use)


@pytest.mark.parametrize("era", ["old", "new"])
def test_the_typescript_client_over_tls(daemon, era):
    env = {"NODE_PATH": str(Path(program("conformance")).parent.parent), "NODE_EXTRA_CA_CERTS": trusted(daemon)}
    command = [program("node"), SERVERS / "client.cjs", era, url_of(daemon, "tls"), "of-tls"]
    seen = json.loads(subprocess.check_output(command, env=daemon.env | env, timeout=60))
    assert "s__add" in seen.pop("tools")
    assert list(seen.values()) == ["x", "tsts", "mcpd://s/notes://all", "Greet Al.", [1]]


@pytest.mark.parametrize(
    ("listen", "said"),
    [
        ("team=ws://127.0.0.1:1/mcp", "expected unix!PATH"),
        ("team=http://0.0.0.0:0/mcp", "only for loopback"),
        ("team=http://127.0.0.1:0/other", "expected http://HOST:PORT/mcp"),
        (f"owner={LOCAL}", "never served over HTTP"),
        (LOCAL, "must name its view"),
    ],
)
def test_a_wrong_address(rig, listen, said):
    assert said in rig.run("serve", "--listen", listen, status=1).stderr


def serve_with(rig, setup, *args):
    """Start a daemon after some lines of Python."""
    rig.configure({"m": rig.mock()})
    rig.save("tokens.json", json.dumps(TOKENS))
    code = f"import sys\n{setup}\nfrom ninep_mcp.cli.main import main\nmain()"
    with open(rig.home / "daemon.log", "wb") as log:
        env = {**rig.env, "PYTHONMALLOC": "malloc"}
        rig.daemon = subprocess.Popen([sys.executable, "-c", code, "serve", *args], env=env, stderr=log)
    eventually(lambda: "listening" in rig.log())


def test_nothing_is_loaded_until_a_view_listens_and_a_restart_keeps_the_port(rig):
    def loaded():
        rig.daemon.send_signal(10)
        names = eventually(lambda: re.findall(r"^modules (.*)\n", rig.log()[seen:], re.MULTILINE))[0].split()
        return {"gevent.pywsgi", "http.client", "ninep_mcp.daemon.http", "ninep_mcp.bridge.streamable"} & set(names)

    rig.configure(yaml="views: {team: {allow: m/*}}")
    setup = "import signal; signal.signal(10, lambda *_: print('modules', *sys.modules, file=sys.stderr))"
    serve_with(rig, setup, "--no-auth")
    rig.view("team").call("m/do", {})
    seen = 0
    assert not loaded()
    rig.configure(yaml=f"views: {{team: {{allow: m/*, listen: '{LOCAL}'}}}}")
    rig.write(".ctl", "reload")
    seen = len(rig.log())
    assert len(loaded()) == 4
    client = Client(url := url_of(rig, "team"))
    assert client.send("ping", headers={"Authorization": None}).status == 401
    running = messages(client.send("tools/call", name="m__do", arguments={"ask": QUESTION}))
    question = next(running)
    rig.write(".ctl", "restart")
    eventually(lambda: rig.report()["restarting"])
    assert client.send("tools/call", name="m__do", arguments={"text": "late"}).status == 503
    client.post({"id": question["id"], "result": {"action": "decline"}})
    assert "decline" in text(next(running)["result"]) and not runs(rig, "late")
    eventually(lambda: rig.log().count("listening on") == 2)
    assert client.send("ping").status == 404 and text(Client(url).call("m__do", {})) == "do"


def test_slow_and_idle_clients_are_dropped(rig):
    rig.configure(yaml=f"views: {{team: {{allow: m/*, listen: '{LOCAL}'}}}}")
    setup = (
        "from ninep_mcp.daemon import endpoint, http; endpoint.ATTACH_SECONDS = http.PATIENCE = http.IDLE_SECONDS = 1"
    )
    serve_with(rig, setup)
    url = url_of(rig, "team")
    listener, idle = Client(url), Client(url)
    stream = listener.request("GET").getresponse()
    unread = Client(url, NEW)
    unread.start("tools/call", name="m__do", arguments={"text": "y" * 100, "times": 200_000})
    head = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer of-ci\r\n"
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port), 30)) for _ in range(3)]
        slow[1].sendall(head)
        slow[2].sendall(head + b"Content-Length: 9\r\n\r\n{")
        assert all(re.match(rb"HTTP/1.1 400|\Z", each.recv(100)) for each in slow)
    assert text(Client(url, NEW).call("m__do", {"text": "long", "sleep": 1.5})) == "long"
    eventually(lambda: len([each for each in rig.report()["clients"] if each["view"] == "team"]) == 1)
    assert (idle.send("ping").status, listener.send("ping").status, stream.readline()) == (404, 200, b":\n")


@pytest.mark.slow
def test_floods_under_a_cap_on_memory(rig):
    rig.save("tokens.json", json.dumps(TOKENS))
    views = {
        "small": {"allow": "m/*", "listen": LOCAL, "limits": {"held": "32MiB", "connections": 256}},
        "team": {"allow": "m/*", "listen": "http://127.0.0.2:0"},
    }
    rig.serve(yaml=json.dumps({"views": views}))
    url, other = url_of(rig, "small"), Client(url_of(rig, "team"))
    assert text(other.call("m__do", {})) == text(Client(url, NEW, "of-small").call("m__do", {})) == "do"
    size = int(Path(f"/proc/{rig.daemon.pid}/statm").read_text().split()[0]) * os.sysconf("SC_PAGESIZE")
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_AS, (size + (160 << 20),) * 2)
    head = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\n"
    known = head + b"Authorization: Bearer of-small\r\n"
    hello = json.dumps({"id": 1, "method": "initialize", "params": {"capabilities": {"x": "x" * 1_000_000}}}).encode()
    for count, data in (
        (900, head + b"a: " + b"x" * 16000),
        (100, head + (b"a: " + b"x" * 60000 + b"\r\n") * 90),
        (40, known + b"Content-Length: 30000000\r\n\r\n" + b" " * 20_000_000),
        (600, known + b"Content-Length: %d\r\n\r\n%b" % (len(hello), hello)),
    ):
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                sock = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port), 30))
                with contextlib.suppress(ConnectionError):
                    sock.sendall(data)
            assert text(other.call("m__do", {})) == "do"
    eventually(lambda: all(each["view"] != "small" for each in rig.report()["clients"]))
    deaf = Client(url, NEW, "of-small")
    for _ in range(40):
        deaf.start("tools/call", name="m__do", arguments={"text": "x" * 100, "times": 80_000}).getresponse()
    assert text(other.call("m__do", {})) == "do" and rig.log().count("\n") == 1
    deaf.close()
    eventually(lambda: Client(url, NEW, "of-small").send("tools/list").status == 200)
