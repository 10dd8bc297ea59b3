"""9P clients that others wrote."""

import shutil
import socket
import subprocess

import pytest
from py9p import py9p
from rig import eventually, fails, program
from wire import unpack_all

from ninep_mcp.ninep import codec


def output(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True, **options).stdout


def test_diod_tools(served):
    where = ["-s", served.socket]
    assert {"echo", "wipe"} < set(output(program("diodls"), *where, "/m").split())
    listing = {line.split()[-1]: line.split() for line in output("diodls", "-l", *where, "/m/echo").splitlines()}
    assert listing[".calls"][0].startswith("d") and str(len(served.read("m/echo/.schema"))) in listing[".schema"]
    assert served.called() == []
    assert output(program("diodcat"), *where, "m/peek/.call", "m/peek/.result") == "peek\npeek\n"
    assert served.called() == [{}]


@pytest.mark.parametrize("version", [py9p.Version.v9P2000, py9p.Version.v9P2000L])
def test_py9p(served, version):
    plain = version == py9p.Version.v9P2000
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(served.socket)
        client = py9p.Client(connection, py9p.Credentials("me"), ver=version)
        client.walk("m")
        (client._open if plain else client._lopen)(client.F, py9p.OREAD)
        client.pos = 0
        entries = client.lsdir() if plain else client._readdir(client.F, 0, 4096).stat
        assert (b"echo" if plain else "echo") in [entry.name for entry in entries]
        client.close()
        client.walk("m/echo/.call")
        (client._open if plain else client._lopen)(client.F, py9p.ORDWR)
        client.write(b'{"text": "from py9p"}')
        assert client.read(100) == b"from py9p\n"
        client.write(b'{"error": {"code": -32602, "message": "no good"}}')
        with pytest.raises(py9p.RpcError, match="no good" if plain else "22"):
            client.read(100)


def test_what_plan9port_sends(served):
    """The messages of 9p(1), for where it is not installed."""

    def command(path, mode):
        wire = served.wire(codec.PLAIN, msize=8192, attach=False)
        with fails(0):
            wire.ask(codec.Tauth, 0, "glenda", "")
        wire.attach(0)
        return wire, wire.open(path, mode)

    def read(path):
        (wire, fid), data = command(path, codec.OREAD), b""
        while more := wire.read(fid, len(data)):
            data += more
        return data

    wire, fid = command("m/echo/.call", codec.OWRITE | codec.OTRUNC)
    arguments = b'{"text": "%b"}\n' % (b"x" * 8180)  # the newline comes in a write of its own
    for at in range(0, len(arguments), 4096):
        wire.write(fid, arguments[at : at + 4096], at)
    wire.clunk(fid)
    assert read("m/echo/.result") == b"x" * 8180 + b"\n"

    wire, fid = command("m/echo/.call", codec.ORDWR)
    assert wire.read(fid) == b""
    for offset, word in [(0, b"one"), (4, b"two")]:
        wire.write(fid, b'{"text": "%b"}' % word, offset)
        assert wire.read(fid) == word + b"\n"

    wire, fid = command("m/echo/.call", codec.OWRITE | codec.OTRUNC)
    wire.write(fid, b"")
    wire.clunk(fid)
    assert read("m/echo/.result").startswith(b"error: ")
    stats = [codec.Stat.unpack(each)[0] for (each,) in unpack_all(codec.Sized, read("m/echo"))]
    assert {stat[7]: stat[3] for stat in stats}[".call"] == 0o600
    assert len(served.called()) == 3


@pytest.mark.skipif(not shutil.which("9p"), reason="plan9port's 9p is missing; no registry has it")
def test_plan9port(rig):
    rig.env["NAMESPACE"] = str(rig.home)
    rig.serve()

    def ninep(*words, given=""):
        return output("9p", *words, input=given, env=rig.env)

    assert "echo" in ninep("-a", f"unix!{rig.socket}", "ls", "-l", "m")
    ninep("write", "mcp/m/echo/.call", given='{"text": "%s"}\n' % ("x" * 20000))
    assert ninep("read", "mcp/m/echo/.result") == "x" * 20000 + "\n"
    assert ninep("rdwr", "mcp/m/echo/.call", given='{"text": "a"}\n{"text": "b"}\n').split() == ["a", "b"]
    call = f"mcp/m/echo/.calls/{ninep('read', 'mcp/m/echo/.new').strip()}"
    ninep("write", f"{call}/args", given='{"text": "mine"}')
    assert (ninep("read", f"{call}/wait"), ninep("read", f"{call}/text")) == ("0\n", "mine\n")
    with pytest.raises(subprocess.CalledProcessError) as failed:
        ninep("write", "mcp/m/do/.call", given='{"error": {"code": 1, "message": "the cause"}}')
    assert "write error: the cause" in failed.value.stderr
    assert len(rig.called()) == 5


@pytest.mark.skipif(not shutil.which("9p"), reason="plan9port's 9p is missing; no registry has it")
def test_plan9port_with_the_whole_tree(rig):
    rig.serve({"e": {"command": program("mcp-server-everything")}})

    def ninep(*words, given=""):
        return output("9p", "-a", f"unix!{rig.socket}", *words, input=given)

    assert "e/get-sum\t" in ninep("read", "INDEX")
    assert "features.md" in ninep("ls", "-l", "e/.resources/demo/resource/static/document")
    assert ninep("read", "e/.resources/demo/resource/static/document/features.md").startswith("# Everything")
    call = f"e/.prompts/args-prompt/.calls/{ninep('read', 'e/.prompts/args-prompt/.new').strip()}"
    ninep("write", f"{call}/argv", given="--city\0Oslo\0")
    assert ninep("read", f"{call}/wait") + ninep("read", f"{call}/text") == "0\nuser: What's weather in Oslo?\n"
    call = f"e/trigger-elicitation-request/.calls/{ninep('read', 'e/trigger-elicitation-request/.new').strip()}"
    ninep("write", f"{call}/args", given="{}")
    eventually(lambda: ninep("read", f"{call}/ask"))
    ninep("write", f"{call}/ask", given='{"name": "Al"}')
    assert ninep("read", f"{call}/wait") == "0\n" and "Name: Al" in ninep("read", f"{call}/text")
    assert '"prompt":"args-prompt"' in ninep("read", "e/.stream")
