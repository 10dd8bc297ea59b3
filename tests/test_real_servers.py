import errno
import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

from rig import SERVERS, alive, eventually, fails, program


def test_everything(rig):
    rig.serve({"@mcp/everything": {"command": program("mcp-server-everything")}})
    tools = [tool["name"] for tool in json.loads(rig.read("@mcp/everything/.schema"))]
    assert {"echo", "get-sum", "get-tiny-image"} <= set(tools)
    assert rig.run("ls", "@mcp/everything").stdout.split() == sorted(tools)
    assert "is 5" in rig.run("call", "@mcp/everything/get-sum", "a=2", "b=3").stdout
    image = next(line for line in rig.read("@mcp/everything/get-tiny-image/.call").splitlines() if line[0] == "[")
    path = f"@mcp/everything/get-tiny-image/{image.split()[-1][:-1]}"
    assert rig.run("read", path, input=b"").stdout.startswith(b"\x89PNG")
    with fails(errno.EIO, "validation"):
        rig.call("@mcp/everything/get-sum", {"a": "two"})
    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(lambda n: rig.call("@mcp/everything/echo", {"message": str(n)}), range(200)))
    assert answers == [f"Echo: {n}\n" for n in range(200)]


def test_filesystem_under_npm_leaves_no_grandchild(rig):
    files = rig.home / "files"
    files.mkdir()
    script = f"echo $$ >{rig.home}/pid; exec {shlex.join([program('mcp-server-filesystem'), str(files)])}"
    rig.serve({"fs": {"command": program("npm"), "args": ["exec", "--offline", "--no-update-notifier", "-c", script]}})
    content = "naïve\n" * 200_000
    rig.run("call", "fs/write_file", f"path={files}/a.txt", "content@=-", input=content)
    assert (files / "a.txt").read_text() == rig.call("fs/read_text_file", {"path": f"{files}/a.txt"}) == content
    assert "Access denied" in rig.run("call", "fs/read_text_file", f"path={rig.home}/pid", status=1).stderr
    grandchild = int((rig.home / "pid").read_text())
    assert alive(grandchild) and grandchild != int(rig.status("fs")["pid"])
    rig.run("stop")
    assert not alive(grandchild)


def test_python_sdk(rig):
    rig.serve({"sdk": {"command": sys.executable, "args": [str(SERVERS / "sdk.py")]}})
    assert rig.run("call", "sdk/add", f"a={10**30}", "b=1").stdout == f"{10**30 + 1}\n"
    assert rig.run("call", "sdk/a/b c.é").stdout == rig.read("sdk/a%2Fb c.é/.call") == "odd\n"
    assert "broken" in rig.run("call", "sdk/broken", status=1).stderr
    pid = rig.status("sdk")["pid"]
    caller = rig.spawn("call", "sdk/slow", "text=x", "seconds=60")
    eventually(lambda: rig.status("sdk")["running"] == "1")
    caller.terminate()
    assert caller.wait() == 4
    assert rig.call("sdk/slow", {"text": "next", "seconds": 0}) == "next\n"
    assert rig.status("sdk")["pid"] == pid
