"""Runs the server scenarios that each revision requires against /mcp/SHORTNAME, in front of the Python SDK's server."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from measures.kit import ROOT, daemon, free_port

REVISIONS = ("2025-11-25", "2026-07-28")
# The scenarios, and the checks of other scenarios, that need what mcpfs does not pass on to a client.
NOT_OFFERED = {
    "tools-call-sampling": "sampling",
    "input-required-result-basic-sampling": "sampling",
    "input-required-result-multiple-input-requests": "sampling",
    "input-required-result-capability-check": "sampling",
    "sep-2575-server-rejects-undeclared-capability": "sampling",
    "sep-2575-missing-capability-http-400": "sampling",
}


def run(revision: str, url: str, results: Path) -> bool:
    package = Path(str(shutil.which("conformance"))).resolve().parent.parent
    required = yaml.safe_load((package / "requirements" / f"{revision}.yaml").read_text())["server"]
    env = {**os.environ, "NODE_OPTIONS": f'--require "{ROOT}/tests/servers/bearer.cjs"', "BEARER_TOKEN": "conformance"}
    command = ["conformance", "server", "--url", url, "--requirements", revision, "--output-dir", str(results)]
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL)
    found = {re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", it.parent.name): it for it in results.glob("*/checks.json")}
    verdicts = []
    for scenario in required:
        checks = json.loads(found[scenario].read_text())
        bad = [each for each in checks if each["status"] in ("FAILURE", "WARNING")]
        lacking = [NOT_OFFERED.get(scenario) or NOT_OFFERED.get(each["id"]) for each in bad]
        verdicts.append("FAILED" if not checks or not all(lacking) else f"needs {lacking[0]}:" if bad else "ok")
        print(f"{verdicts[-1]:6} {revision} server {scenario}", flush=True)
        if verdicts[-1] == "FAILED":
            print(*(f"  {each['id']}: {each.get('errorMessage')}" for each in bad), sep="\n")
    print(f"{revision}: {verdicts.count('ok')} of {len(required)} required server scenarios passed")
    return "FAILED" not in verdicts


def main() -> int:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mcpfs-conformance.", dir="/tmp")))
        port, url = free_port(), f"http://127.0.0.1:{free_port()}/mcp"
        server = subprocess.Popen([sys.executable, "-Wignore", ROOT / "tests/servers/conforming.py", str(port)])
        stack.enter_context(server)
        stack.callback(server.kill)
        view = {"allow": "*/*", "prompts": "*", "resources": "*", "listen": url}
        (scratch / "mcpfs.yaml").write_text(json.dumps({"views": {"suite": view}}))
        (scratch / "tokens.json").write_text('{"suite": "conformance"}')
        stack.enter_context(daemon(scratch, {"s": {"url": f"http://127.0.0.1:{port}/mcp", "roots": ["/test/root"]}}))
        while server.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        return int(False in [run(revision, f"{url}/s", scratch / revision) for revision in REVISIONS])


if __name__ == "__main__":
    sys.exit(main())
