"""Real mounts. Each kernel boots once, and has the tree of one daemon on this machine mounted at $M."""

import json
import os
import shutil
import sys

import guest
import pytest
from rig import ROOT, Rig, eventually, missing, program

from ninep_mcp.cli.mount import mount_command

pytestmark = pytest.mark.timeout(600)


class Mounted:
    def __init__(self, series, rig, kernel):
        self.series, self.rig, self.kernel = series, rig, kernel

    def sh(self, script, timeout=150):
        status, output = self.kernel.run(f'cd "$M" || exit; {script}', timeout)
        assert status == 0, output
        return output


KERNELS = [*["host"] * guest.host_can_mount(), *guest.PACKAGES]


@pytest.fixture(scope="session", params=[pytest.param(each, marks=pytest.mark.xdist_group(each)) for each in KERNELS])
def booted(request):
    rig = Rig()
    request.addfinalizer(rig.close)
    servers = {"m": rig.mock(), "@a/b": rig.mock(), "quick": rig.mock(timeout=0.5), "bad": {"command": "false"}}
    if everything := shutil.which("mcp-server-everything"):
        servers["everything"] = {"command": everything}
    rig.serve(servers)
    try:
        kernel = guest.start(request.param, [rig.socket])
    except guest.Unavailable as reason:
        missing(str(reason))
    request.addfinalizer(kernel.close)
    kernel.env["M"] = str(rig.home / "mnt")
    status, output = kernel.run('mkdir -p "$M"; ' + " ".join(mount_command('"$SOCKET_0"', '"$M"')))
    assert status == 0, output
    request.addfinalizer(lambda: kernel.run('umount "$M"'))
    return Mounted(request.param, rig, kernel)


@pytest.fixture
def mounted(booted):
    (booted.rig.home / "journal").write_text("")
    return booted


def test_browsing(mounted):
    assert mounted.series == "host" or mounted.sh("uname -r").startswith(mounted.series + ".")
    assert mounted.sh("ls m; busybox ls @a/b").split() == ["do", "echo", "peek", "wipe"] * 2
    assert [tool["name"] for tool in json.loads(mounted.sh("cat m/.schema"))] == ["echo", "do", "peek", "wipe"]
    assert (
        mounted.sh("stat -c %s m/.schema; tar cf - m/.schema | tar xOf - | wc -c").split()
        == [str(len(mounted.rig.read("m/.schema")))] * 2
    )


def test_recursive_tools_run_nothing(mounted):
    found = mounted.sh("""
        grep -r destructiveHint @a; busybox grep -r destructiveHint @a 2>/dev/null; grep -R x @a >/dev/null 2>&1
        copy=$(mktemp -d); cp -r @a "$copy" || exit
        { tar cf - @a && ls -lRa @a && find @a; } >"$copy/seen" || exit
        diff -r @a "$copy/@a" >/dev/null 2>&1; cp -rL @a "$copy/again" 2>/dev/null; rm -r "$copy"
    """)
    assert found.count("@a/b/wipe/.schema") == 2
    assert mounted.rig.called() == []


@pytest.mark.parametrize("shell", ["bash", "dash", "busybox sh"])
def test_the_ways_to_call(mounted, shell):
    script = r"""
        set -e
        echo '{"text":"one"}' > m/echo/.call; cat m/echo/.result
        printf '{\n"text":\n"two"\n}\n' > m/echo/.call; busybox cat m/echo/.result
        exec 3<>m/echo/.call
        echo '{"text":"three"}' >&3; cat <&3
        printf %s '{"text":"four\nfive"}' >&3; read -r a <&3; read -r b <&3; echo "$a $b"
        echo '{"text":"six"}' >&3; busybox cat <&3
        cat m/peek/.call; busybox cat m/peek/.call
    """
    output = mounted.sh(f"script=$(cat <<'END'\n{script}\nEND\n); {shell} -c \"$script\"")
    assert output == "one\ntwo\nthree\nfour five\nsix\npeek\npeek\n"
    assert len(mounted.rig.called()) == 7


def test_large_arguments_and_results(mounted):
    output = mounted.sh("""
        file=$(mktemp); { printf '{"text":"'; head -c 1500000 /dev/zero | tr '\\0' x; echo '"}'; } > "$file"
        cp "$file" m/echo/.call && wc -c < m/echo/.result && tr -d x < m/echo/.result | wc -c; rm "$file"
    """)
    assert (output.split(), len(mounted.rig.called())) == (["1500001", "1"], 1)


def test_fifty_processes_each_get_their_own_answer(mounted):
    output = mounted.sh("""
        for n in $(seq 50); do
            (exec 3<>m/do/.call; echo "{\\"text\\":\\"$n\\",\\"meet\\":50}" >&3; read -r a <&3; echo "$n=$a") &
        done | cat
    """)
    assert sorted(output.split()) == sorted(f"{n}={n}" for n in range(1, 51))
    assert len(mounted.rig.called()) == 50


def test_writers_do_not_queue_behind_one_another(mounted):
    """Each call waits until all four are in the server, so in turn they would never end."""
    mounted.sh("""for n in 1 2 3 4; do echo '{"meet":4}' > m/do/.call & done; wait""", timeout=30)
    assert mounted.rig.called() == [{"meet": 4}] * 4


def test_errors(mounted):
    output = mounted.sh("""
        try() { sh -c "$1" 2>&1 >/dev/null | sed 's/.*: //' | tail -n 1; }
        try 'cat m/nothing'; try 'ls bad'; try 'cat m/echo/.call'; try 'cat m/wipe/.call'; try 'touch m/new'
        try 'echo x | tee m/.schema'
        try 'exec 3<>quick/do/.call; echo "{\\"silent\\":1}" >&3; cat <&3'
        try 'exec 3<>m/do/.call; echo "{\\"error\\":{\\"code\\":-32602}}" >&3; busybox cat <&3'
        echo nonsense 2>/dev/null > m/echo/.call || cut -c -24 m/echo/.result
        head -n 1 bad/.status
    """)
    assert output.splitlines() == [
        "No such file or directory",
        "Transport endpoint is not connected",
        "Invalid argument",
        "Operation not permitted",
        "Permission denied",
        "Permission denied",
        "Input/output error",
        "Invalid argument",
        "error: not a JSON object",
        "status: error",
    ]
    assert len(mounted.rig.called()) == 2


def test_a_working_directory_outlives_a_crash(mounted):
    output = mounted.sh("""
        cd m/do; echo '{"crash":1}' 2>/dev/null > .call || echo failed
        echo '{"text":"back"}' > .call; cat .result
    """)
    assert (output, len(mounted.rig.called())) == ("failed\nback\n", 2)


def test_killing_a_caller_cancels_and_a_flush_racing_a_reply_never_breaks_the_mount(mounted):
    output = mounted.sh("""
        exec 3<>m/do/.call; echo '{"sleep":60}' >&3; timeout -s KILL 2 cat <&3
        for n in $(seq 60); do
            (echo "{\\"text\\":\\"$n\\",\\"sleep\\":0.0$((n % 10))}" > m/do/.call) & sleep 0.0$((n % 7)); kill -KILL $!
        done 2>/dev/null; wait 2>/dev/null
        echo '{"text":"alive"}' > m/echo/.call; cat m/echo/.result
    """)
    assert output.endswith("alive\n")
    calls = mounted.rig.journal("call")
    eventually(lambda: calls[0]["id"] in [entry["id"] for entry in mounted.rig.journal("cancel")])
    assert len({json.dumps(call["arguments"]) for call in calls}) == len(calls) > 2


def test_a_real_server(mounted):
    program("mcp-server-everything")
    output = mounted.sh("""
        cd everything; echo '{"a":40,"b":2}' > get-sum/.call; cat get-sum/.result
        cd get-tiny-image; head -c 4 "$(sed -n 's/^.image.* \\(.*\\).$/\\1/p' .call)" | tail -c 3
    """)
    assert output == "The sum of 40 and 2 is 42.\nPNG"


def test_mount_and_umount_as_a_user(booted):
    """The daemon runs in the guest here, for a user who has sudo."""
    if booted.series == "host":
        pytest.skip("it adds a user, which only a guest can afford")
    program("sudo")
    needed = [ROOT, sys.prefix, os.path.realpath(sys.executable)]
    booted.kernel.env |= {"PYTHON": sys.executable, "NEEDED": "\n".join(map(str, needed))}
    output = booted.sh(f"cd /; bash {ROOT}/tests/as_a_user.sh", timeout=400)
    assert output.splitlines()[-1] == "all held"
