"""Usage: model.py SCRIPT LOG COMMAND...

Stand in for the model of Codex or Claude Code on loopback, for as long as COMMAND runs. SCRIPT is a file with a JSON
list of turns, each a shell command or [TOOL, INPUT]. After the last, the model says what that one printed. The body of
each request is added to LOG as a line.
"""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8642
CODEX_CONFIG = f"""model = "scripted"
model_provider = "scripted"
model_providers.scripted = {{name = "scripted", base_url = "http://127.0.0.1:{PORT}/v1"}}
"""
CLAUDE_VARIABLES = {
    "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{PORT}",
    "ANTHROPIC_API_KEY": "none",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
}


def results(request):
    """Return what each of the turns so far has given, as text."""
    found = {it["call_id"]: it["output"] for it in request.get("input", []) if it.get("type") == "function_call_output"}
    for message in request.get("messages", []):
        blocks = [it for it in message["content"] if isinstance(it, dict) and it["type"] == "tool_result"]
        found |= {it["tool_use_id"]: it["content"] for it in blocks}
    texts = [it if isinstance(it, str) else "".join(part.get("text", "") for part in it) for it in found.values()]
    return [re.sub(r"\A(?:.+\n)*?Output:\n", "", text).strip() for text in texts]


def responses_api(name, turn, text):
    if turn is None:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    else:
        tool, given = ("exec_command", {"cmd": turn, "yield_time_ms": 30000}) if isinstance(turn, str) else turn
        item = {"type": "function_call", "call_id": name, "name": tool, "arguments": json.dumps(given)}
        item |= dict(zip(("namespace", "name"), tool.rsplit("__", 1), strict=True)) if "__" in tool else {}
    yield "response.created", {"response": {"id": name}}
    yield "response.output_item.done", {"item": item}
    yield "response.completed", {"response": {"id": name}}


def messages_api(name, turn, text):
    start, rest = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if turn is not None:
        tool, given = ("Bash", {"command": turn}) if isinstance(turn, str) else turn
        start = {"type": "tool_use", "id": name, "name": tool, "input": {}}
        rest = {"type": "input_json_delta", "partial_json": json.dumps(given)}
    used = {"usage": {"input_tokens": 0, "output_tokens": 0}}
    yield "message_start", {"message": {"id": name, "role": "assistant", "model": "scripted", "content": [], **used}}
    yield "content_block_start", {"index": 0, "content_block": start}
    yield "content_block_delta", {"index": 0, "delta": rest}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": "end_turn" if turn is None else "tool_use"}, **used}
    yield "message_stop", {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock, open(self.server.log, "a") as log:
            log.write(json.dumps(request) + "\n")
        given = results(request)
        turn = next(iter(self.server.turns[len(given) :]), None) if request.get("tools") else None
        api = responses_api if "input" in request else messages_api
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for kind, fields in api(f"turn_{len(given)}", turn, ["", *given][-1] or "done"):
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def log_message(self, *about):
        """Standard error is the command's."""


if __name__ == "__main__":
    script, log, *command = sys.argv[1:]
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    server.turns, server.log, server.lock = json.loads(Path(script).read_text()), log, threading.Lock()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.call(command))
