"""A remote server that loses connections and sessions on request, with a journal like mock.py's. Argument: PORT."""

import json
import os
import sys
import threading
import time
from collections import deque

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

from remote import Scripted


def call(visit):
    wish = visit.message["params"]["arguments"]
    if visit.headers["Mcp-Session-Id"] != str(server.session):
        return visit.send(404)
    with open(os.environ["JOURNAL"], "ab", buffering=0) as file:
        file.write(json.dumps({"event": "call", "arguments": wish}).encode() + b"\n")
    time.sleep(5 if wish.get("silent") else wish.get("sleep", 0))
    if "crash" in wish:
        server.session += 1
        visit.close_connection = True
    elif "error" in wish:
        visit.send(200, json.dumps({"jsonrpc": "2.0", "id": visit.message["id"], "error": wish["error"]}).encode())
    else:
        visit.result({"content": [{"type": "text", "text": wish["text"] * wish.get("times", 1)}]})


server = Scripted(port=int(sys.argv[1]))
server.on["tools/call"], server.seen = call, deque(maxlen=1)
threading.Event().wait()
