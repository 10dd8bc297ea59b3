"""Real mounts. Each kernel boots once, and has the tree of one daemon on this machine mounted at $M."""

import base64
import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import sys

import guest
import pytest
from kernels import boot
from rig import ROOT, SERVERS, Rig, eventually, program
from run_cases import RunCases, servers_for_run

from ninep_mcp.mount.mounting import mount_command

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]
BOXES = ("red", "blue")
BLOB = bytes(range(256)) * 100


class Mounted:
    def __init__(self, series, rig, kernel, mortal):
        """mortal is a daemon that may be killed. Its relay is at $SOCKET_4."""
        self.series, self.rig, self.kernel, self.mortal = series, rig, kernel, mortal

    def sh(self, script, timeout=240):
        status, output = self.kernel.run(f'cd "$M" || exit; {script}', timeout)
        assert status == 0, output
        return output


KERNELS = [*["host"] * guest.host_can_mount(), *guest.PACKAGES]


@pytest.fixture(scope="session")
def booted(request):
    rig = Rig()
    request.addfinalizer(rig.close)
    servers = servers_for_run(rig)
    if everything := shutil.which("mcp-server-everything"):
        servers["everything"] = {"command": everything}
    servers["files"] = rig.mock({"resources": {"file:///d/a.bin": [{"blob": base64.b64encode(BLOB).decode()}]}})
    servers["many"] = rig.mock({"many": [3000, 0]})
    servers["workspace"] = {"command": [sys.executable, str(SERVERS / "workspace.py")]}
    servers |= {name: rig.mock(env={"KEY": "${auth.token}"}) for name in BOXES}
    (rig.config / "auth").mkdir()
    for name in BOXES:
        (rig.config / "auth" / f"{name}.json").write_text('{"token": "hunter2"}')
    ruled = {"allow": "m/do", "rules": [{"tools": "m/do", "require": {"text": {"equals": "yes"}}, "approve": True}]}
    views = {name: {"allow": [f"{name}/*"], "access": "anyone", "limits": {"calls": 2}} for name in BOXES}
    rig.serve(servers, json.dumps({"views": {**views, "ruled": ruled, "many": {"allow": "many/*"}}}))
    mortal = Rig()
    request.addfinalizer(mortal.close)
    relay = mortal.serve(yaml="shutdown_timeout: 20").relay()
    kernel = boot(
        request.param,
        [rig.socket, *(rig.view(name).socket for name in (*BOXES, "ruled")), relay.socket, rig.view("many").socket],
    )
    request.addfinalizer(kernel.close)
    kernel.env["M"] = str(rig.home / "mnt")
    status, output = kernel.run('mkdir -p "$M"; ' + " ".join(mount_command('"$SOCKET_0"', '"$M"')))
    assert status == 0, output
    request.addfinalizer(lambda: kernel.run('umount "$M"'))
    return Mounted(request.param, rig, kernel, mortal)


def pytest_generate_tests(metafunc):
    """An emulated kernel takes minutes for these tests, so on the older one they count as slow."""
    if "booted" in metafunc.fixturenames:
        kernels = [
            pytest.param(each, marks=[pytest.mark.xdist_group(each), *[pytest.mark.slow] * (each == "6.1")])
            for each in KERNELS
        ]
        metafunc.parametrize("booted", kernels, indirect=True, scope="session")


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


class TestRun(RunCases):
    @pytest.fixture
    def place(self, mounted):
        return mounted

    def until_sent(self, place):
        return "until grep -q '^running: [1-9]' ../.status; do sleep 0.2; done; sleep 1"


def test_rules_and_approval(mounted):
    output = mounted.sh(f"""
        view=$(mktemp -d); {" ".join(mount_command('"$SOCKET_3"', '"$view"'))}
        $view/m/do/run text=no 2>&1; echo $?
        echo '{{"text": "no"}}' 2>/dev/null >$view/m/do/.call || cat $view/m/do/.result
        for decision in approve 'deny not now'; do
            said=$(mktemp); $view/m/do/run text=yes >$said 2>&1 &
            until [ -s $said ] && [ -n "$(ls .approvals)" ]; do sleep 0.2; done
            echo $decision >.approvals/$(ls .approvals)/ctl; wait $!; status=$?; cat $said; echo $status
        done; umount $view
    """)
    refused, waiting = 'refused: text must be "yes"', "waiting for the owner's approval"
    assert output.splitlines() == [
        *[refused, "5", f"error: {refused}"],
        *[waiting, "yes", "0", waiting, "refused by the owner: not now", "5"],
    ]
    assert mounted.rig.called() == [{"text": "yes"}]


def test_a_mount_outlives_its_daemon(mounted):
    daemon, work = mounted.mortal, f"{mounted.mortal.home}/work"
    mounted.sh(f"""
        mkdir -p {work}/{{mnt,box}}; cd {work}; {" ".join(mount_command('"$SOCKET_4"', "mnt"))}
        (cd mnt/m; exec 3<echo/help 4<>echo/.call 5<>do/.call; stat -c %i . echo/help; read -r line <&3; echo "$line"
            echo '{{"sleep": 100}}' >&5; cat <&5 2>/dev/null; echo "cat $?"
            stat -c %i . echo/help; grep -c Example <&3; echo '{{"text": "unused"}}' >&4; cat <&4
            echo {{}} 2>/dev/null >&5; echo "again $?") >shell.out 2>&1 &
        (mnt/m/do/run sleep=100 2>/dev/null; echo "run $?") >run.out &
        unshare -m sh -c 'mount --bind mnt box; umount -l mnt; until [ -e go ]; do sleep 0.2; done
            box/m/echo/run text=boxed' >box.out 2>&1 &
        tail -f mnt/m/.stream >tail.out 2>&1 & echo $! >tails; busybox tail -f mnt/m/.stream >busy.out & echo $! >>tails
        for out in tail busy; do until [ "$(grep -c '"call",' $out.out)" = 2 ]; do sleep 0.2; done; done
    """)
    eventually(lambda: len(daemon.called()) == 2)
    daemon.kill()
    output = mounted.sh(f"""
        cd {work}; touch go; until grep -q again shell.out && [ -s box.out ] && [ -s run.out ]; do sleep 0.2; done
        for out in tail busy; do until [ "$(grep -c '"result",' $out.out)" = 2 ]; do sleep 0.2; done; done
        kill $(cat tails); cat shell.out run.out box.out; cmp tail.out busy.out
        grep -c '^{{.*}}$' tail.out; wc -l <tail.out
        mnt/m/do/run text=running meet=2 >run.out 2>&1 &
    """).splitlines()
    assert output[:2] == output[4:6] and output[2].startswith("m/echo") and output[3] == "cat 1"
    assert output[6:] == ["1", "unused", "again 1", "run 4", "boxed", *[output[-1]] * 2]
    eventually(lambda: len(daemon.called()) == 5)
    other = f"m/do/.calls/{daemon.read('m/do/.new').strip()}"
    with daemon.spawn("restart") as restart:
        eventually(lambda: daemon.report()["restarting"])
        mounted.sh(f"cd {work}; mnt/m/echo/run text=late >late.out 2>&1 & sleep 1; [ ! -s late.out ]")
        daemon.write(f"{other}/args", '{"meet": 2}')
        assert daemon.read(f"{other}/wait") + daemon.read(f"{other}/text") == "0\ndo\n"
        restart.communicate()
    waited = f"cd {work}; until [ -s late.out ]; do sleep 0.2; done; cat run.out late.out"
    assert (restart.returncode, mounted.sh(waited), len(daemon.called())) == (0, "running\nlate\n", 7)
    daemon.run("stop")
    assert "not connected" in mounted.sh(f"cd {work}; ! cat mnt/README 2>&1 && umount -l mnt")


def test_a_long_listing_in_plain_9p2000(mounted):
    assert mounted.sh("""
        plain=$(mktemp -d); mount -t 9p -o trans=unix,version=9p2000,cache=none "$SOCKET_5" $plain
        ls $plain/many | wc -l; umount $plain
    """).split() == ["3004"]


def test_the_json_example_of_help_can_be_pasted(mounted):
    assert mounted.sh("""cd m/echo; eval "$(grep '^  printf' help)" """) == "TEXT\n"


def test_resources_give_the_right_bytes_to_every_reader(mounted):
    read = "import mmap, sys; f = open(sys.argv[1]); sys.stdout.buffer.write(mmap.mmap(f.fileno(), 0, 2, 1))"
    output = mounted.sh(f"""
        set -e; cd files/.resources; copy=$(mktemp -d); file=file/d/a.bin
        cat $file | md5sum; busybox cat $file | md5sum; cat .uri/file%3A%2F%2F%2Fd%2Fa.bin | md5sum
        for tar in tar 'busybox tar'; do $tar cf - file | tar xOf - | md5sum; done
        cp -r file $copy/gnu; busybox cp -r file $copy/busy; diff -r file $copy/gnu; busybox diff -r file $copy/busy
        cat $copy/busy/d/a.bin | md5sum; {os.path.realpath(sys.executable)} -S -c '{read}' $file | md5sum
        wc -c < $file; rm -rf $copy
    """)
    assert output.split() == [hashlib.md5(BLOB).hexdigest(), "-"] * 7 + [str(len(BLOB))]


@pytest.mark.parametrize("tail", ["tail", pytest.param("busybox tail", marks=pytest.mark.slow)])
def test_tail_follows_the_stream_across_a_restart(mounted, tail):
    program("mcp-server-everything")
    output = mounted.sh(f"""
        cd everything; seen=$(mktemp); {tail} -n 0 -f .stream > $seen & sleep 2
        trigger-long-running-operation/run duration=0.2 steps=2 >/dev/null; echo restart > .ctl
        toggle-subscriber-updates/run >/dev/null
        until grep -q resource_updated $seen; do sleep 0.3; done; kill $!; echo disconnect > .ctl; cat $seen; rm $seen
    """)
    events = [json.loads(line) for line in output.splitlines() if line.endswith("}")]
    kinds = [event["event"] for event in events if event["event"] in ("call", "progress", "result")]
    assert kinds == ["call", "progress", "progress", "result", "call", "result"]
    assert [event["seq"] for event in events] == list(range(events[0]["seq"], events[-1]["seq"] + 1))


def test_finding_prompts_templates_and_questions_on_a_real_server(mounted):
    program("mcp-server-everything")
    output = mounted.sh("""
        ./.search -n 1 sum of two numbers 2>/dev/null | cut -f 1,2; busybox sh .search zebra 2>/dev/null && echo found
        busybox grep -c '^# bad: ' INDEX; cd everything
        .prompts/args-prompt/run city=Oslo
        cut -c -10 .resources/.uri/demo%3A%2F%2Fresource%2Fdynamic%2Ftext%2F7; echo
        cd trigger-elicitation-request; cd .calls/$(cat .new); echo {} > args
        until [ -s ask ]; do sleep 0.2; done; head -n 1 status
        echo '{"name": "Al"}' > ask; cat wait; grep -m 1 Name text
    """)
    assert [line for line in output.splitlines() if line] == [
        "everything/get-sum\t(a: number, b: number)",
        "1",
        "user: What's weather in Oslo?",
        "Resource 7",
        "status: asking",
        "0",
        "- Name: Al",
    ]


@pytest.mark.slow
def test_duckdb_reads_resources_by_their_paths(mounted):
    files = {"csv": "file/data.csv", "json": "resource/reports/daily.json", "parquet": "file/data.parquet"}
    query = " UNION ALL ".join(
        f"SELECT sum(n) FROM read_{kind}('workspace/.resources/{path}')" for kind, path in files.items()
    )
    program = (
        f"import duckdb; duckdb.execute('SET enable_progress_bar = false'); print(duckdb.execute({query!r}).fetchall())"
    )
    assert mounted.sh(shlex.join([sys.executable, "-c", program]), timeout=200) == "[(3,), (30,), (4950,)]\n"


@pytest.mark.slow
def test_two_containers(mounted):
    token = mounted.rig.run("token", "red").stdout.strip()
    mounted.kernel.env["MOUNT"] = " ".join(mount_command("", ""))
    output = mounted.sh(f"bash {shlex.quote(str(ROOT))}/tests/two_containers.sh", timeout=200)
    red, blue = (part.strip() for part in output.split("=====")[:2])
    assert red.splitlines()[:4] == [
        "uid 2001",
        "INDEX README red",
        "3 past the limit on running calls (2)",
        "red result",
    ]
    assert blue.splitlines()[:3] == ["uid 2002", "INDEX README blue", "1 2 3 4 5"]
    assert '"event":"result"' in red and '"event":"result"' in blue
    assert not re.search(r"\bblue\b", red) and not re.search(r"\bred\b|past the limit", blue)
    assert "hunter2" not in output and token not in output


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("series", "whole"),
    [("6.12", ""), *(pytest.param(each, "whole", marks=pytest.mark.slow) for each in guest.PACKAGES)],
)
def test_mount_and_umount_as_a_user(series, whole):
    """The daemon runs in a guest of its own, for a user who has sudo. Each command takes seconds there."""
    program("sudo"), program("inotifywait")
    needed = [ROOT, sys.prefix, os.path.realpath(sys.executable)]
    with contextlib.closing(boot(series)) as kernel:
        kernel.env |= {"PYTHON": sys.executable, "NEEDED": "\n".join(map(str, needed)), "WHOLE": whole}
        status, output = kernel.run(f"bash {ROOT}/tests/as_a_user.sh", 900)
    assert (status, output.splitlines()[-1]) == (0, "all held"), output
