"""An MCP server that misbehaves on request. $JOURNAL gets a line for everything that it is asked to do.

$MOCK is a JSON object of quirks: tools (the list to give), pages, resources (each URI's contents, or a file, or null
to hang), many (so many more tools, and resources), revision, start_delay, exit_at_start, ignore_term, children,
list_delay, empty_while (a file; it lists no tools while that is there),
dies_of (a method), listing (more members of tools/list),
stranger (a child that keeps no sign of its parent), instructions, skills (the list to give),
echoes (the prompt say, and a resource echo:TEXT for any text).
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time

QUIRKS = json.loads(os.environ.get("MOCK", "{}"))
LOCK = threading.Lock()
MEETINGS = {}
GATHERED, GATHERING = [], threading.Lock()
ANSWERS = {}
RESOURCES = QUIRKS.get("resources", {})
NEEDS_ARGUMENTS = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = QUIRKS.get("tools") or [
    {"name": "echo", "inputSchema": NEEDS_ARGUMENTS},
    {"name": "do", "inputSchema": {"type": "object", "additionalProperties": True}},
    {"name": "peek", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "wipe", "inputSchema": {"type": "object"}, "annotations": {"destructiveHint": True}},
]
if "many" in QUIRKS:
    TOOLS += [
        {"name": f"get_thing_{n}", "description": f"Get thing {n}. " * 8, "inputSchema": NEEDS_ARGUMENTS}
        for n in range(QUIRKS["many"][0])
    ]
    RESOURCES = {f"file:///data/thing {n}.txt": [{"text": "thing"}] for n in range(QUIRKS["many"][1])}


def journal(event, **fields):
    if "JOURNAL" in os.environ:
        with open(os.environ["JOURNAL"], "ab", buffering=0) as file:
            file.write(json.dumps({"event": event, "pid": os.getpid(), **fields}).encode() + b"\n")


def emit(message):
    data = message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"
    with LOCK:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def reply(request, result):
    emit({"jsonrpc": "2.0", "id": request["id"], "result": result})


def call(request):
    """Whatever the tool, its arguments say what to do."""
    wish = request["params"]["arguments"]
    time.sleep(wish.get("sleep", 0))
    if "meet" in wish:
        MEETINGS.setdefault(wish["meet"], threading.Barrier(wish["meet"])).wait()
    sys.stderr.write(wish.get("stderr", "") * wish.get("times", 1))
    sys.stderr.flush()
    if "tools" in wish:
        TOOLS[:] = wish["tools"]
        emit({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    QUIRKS.update(wish.get("quirks", {}))
    TOOLS[:] = wish.get("tools_unannounced", TOOLS)
    if "first" in wish and "inputResponses" not in request["params"]:
        wish = {"result": wish["first"]}
    RESOURCES.update(wish.get("resources", {}))
    if "ask" in wish:
        inbox = ANSWERS[f"q{request['id']}"] = queue.Queue()
        emit({"jsonrpc": "2.0", "id": f"q{request['id']}", "method": "elicitation/create", "params": wish["ask"]})
        answer = inbox.get()["result"]
        if "again" in wish:
            time.sleep(wish["again"])
            emit({"jsonrpc": "2.0", "id": "again", "method": "elicitation/create", "params": wish["ask"]})
        wish = {"text": json.dumps(answer)}
    if "emit" in wish:
        emit(wish["emit"].replace("$ID", str(request["id"])).encode("latin-1") * wish.get("emit_times", 1))
    if "crash" in wish:
        os._exit(wish["crash"])
    if "error" in wish:
        emit({"jsonrpc": "2.0", "id": request["id"], "error": wish["error"]})
    elif "result" in wish:
        reply(request, wish["result"])
    elif "gather" in wish:  # like meet, but with no thread for each call
        with GATHERING:
            GATHERED.append(request)
            if len(GATHERED) == wish["gather"]:
                for each in GATHERED:
                    reply(each, {"content": [{"type": "text", "text": "gathered"}]})
                GATHERED.clear()
    elif not wish.get("silent"):
        text = os.environ.get(wish["env"], "unset") if "env" in wish else wish.get("text", request["params"]["name"])
        reply(
            request,
            {"content": [{"type": "text", "text": (os.getcwd() if "cwd" in wish else text) * wish.get("times", 1)}]},
        )


def answer(request, line):
    method, params = request.get("method"), request.get("params", {})
    if QUIRKS.get("revision") == "2026-07-28" and method in ("initialize", "server/discover"):
        found = {"result": {"supportedVersions": ["2026-07-28"]}}
        emit(
            {
                "jsonrpc": "2.0",
                "id": request["id"],
                **({"error": {"code": -32601}} if method == "initialize" else found),
            }
        )
    elif method == QUIRKS.get("dies_of", ""):
        os._exit(1)
    elif method == "initialize":
        revision = QUIRKS.get("revision", params["protocolVersion"])
        journal("initialize", params=params)
        offered = {"tools": {}, "logging": {}, **({"resources": {"subscribe": True}} if RESOURCES else {})}
        offered |= {"prompts": {}, "resources": {}, "completions": {}} if "echoes" in QUIRKS else {}
        offered |= {"extensions": {"io.modelcontextprotocol/skills": {}}} if "skills" in QUIRKS else {}
        about = {"serverInfo": {"name": "mock", "version": "1"}, "instructions": QUIRKS.get("instructions")}
        reply(request, {"protocolVersion": revision, "capabilities": offered, **about})
    elif method == "logging/setLevel":
        journal("level", level=params["level"])
        reply(request, {})
    elif method == "skills/list":
        reply(request, {"skills": QUIRKS["skills"]})
    elif method == "prompts/list" and "echoes" in QUIRKS:
        reply(request, {"prompts": [{"name": "say", "arguments": [{"name": "text"}]}]})
    elif method == "completion/complete":
        reply(request, {"completion": {"values": [params["ref"]["name"], params["argument"]["value"]]}})
    elif method == "prompts/get":
        journal("call", arguments=params["arguments"])
        reply(request, {"messages": [{"role": "user", "content": {"type": "text", **params["arguments"]}}]})
    elif method == "resources/read" and params["uri"].startswith("echo:"):
        reply(request, {"contents": [{"text": params["uri"].removeprefix("echo:")}]})
    elif method == "resources/list":
        reply(request, {"resources": [{"uri": uri} for uri in RESOURCES if "unlisted" not in uri]})
    elif method == "resources/read" and params["uri"] in RESOURCES:
        journal("read", uri=params["uri"], meta=params.get("_meta"))
        contents = RESOURCES[params["uri"]]
        if contents is None:  # it hangs
            return
        if isinstance(contents, str):
            with open(contents) as file:
                contents = [{"uri": params["uri"], "text": file.read()}]
        reply(request, {"contents": contents})
    elif method in ("resources/subscribe", "resources/unsubscribe"):
        journal(method.split("/")[1], uri=params["uri"])
        reply(request, {})
    elif method == "tools/list":
        journal("list")
        time.sleep(QUIRKS.get("list_delay", 0))
        if os.path.exists(QUIRKS.get("empty_while", "")):
            return reply(request, {"tools": []})
        reply(
            request,
            QUIRKS["pages"][params.get("cursor", "first")]
            if "pages" in QUIRKS
            else {"tools": TOOLS, **QUIRKS.get("listing", {})},
        )
    elif method == "tools/call":
        journal(
            "call",
            id=request["id"],
            tool=params["name"],
            arguments=params["arguments"],
            line=line[:10000].decode("latin-1"),
        )
        if params["arguments"].get("deaf"):
            call(request)
            time.sleep(params["arguments"]["deaf"])
            os._exit(7)
        threading.Thread(target=call, args=[request], daemon=True).start()
    elif method == "notifications/cancelled":
        journal("cancel", id=params["requestId"])
    elif method is None:
        journal("answer", message=request)
        ANSWERS.get(request["id"], queue.Queue()).put(request)
    elif "id" in request:
        emit({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "Method not found"}})


def main():
    sys.set_int_max_str_digits(0)
    journal("start")
    if QUIRKS.get("ignore_term"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if QUIRKS.get("children"):
        for own_session in (False, True):
            journal("child", child=subprocess.Popen(["sleep", "600"], start_new_session=own_session).pid)
    if QUIRKS.get("stranger"):
        journal("child", child=subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={}).pid)
    if "exit_at_start" in QUIRKS:
        sys.exit(QUIRKS["exit_at_start"])
    time.sleep(QUIRKS.get("start_delay", 0))
    # Unbuffered, so that a request which it has not begun stays in the pipe.
    pending = b""
    while data := os.read(0, 1 << 20):
        *lines, pending = (pending + data).split(b"\n") if b"\n" in data else [pending + data]
        for line in lines:
            answer(json.loads(line), line)
    time.sleep(600 if QUIRKS.get("ignore_term") else 0)


if __name__ == "__main__":
    main()
