"""Calls from an exported folder: at most once, to their own caller, and never a hang."""

import contextlib
import json
import os
import pty
import random
import resource
import signal
import subprocess
import threading
import time

import pytest
from exported import ByHand
from rig import eventually, program
from run_cases import FORKING_SHELLS, RunCases, servers_for_run

import ninep_mcp.export
from ninep_mcp.export.slots import MAX_SLOTS, Slots
from ninep_mcp.schema import argv

pytestmark = pytest.mark.long


@pytest.fixture
def folder(served, export):
    return export()


class TestRun(RunCases):
    @pytest.fixture
    def place(self, rig, export):
        program("busybox")
        rig.serve(servers_for_run(rig))
        return export()

    def until_sent(self, place):
        return f"until grep -q 'sleep.: 61' {place.rig.home}/journal; do sleep 0.1; done"


def test_two_hundred_callers_at_once(folder):
    idle = folder.usage()
    callers = [folder.start("m/do", json.dumps({"meet": 200, "text": f"{n} ", "times": 9000})) for n in range(200)]
    assert [each.communicate(timeout=90) for each in callers] == [(f"{n} " * 9000 + "\n", "") for n in range(200)]
    assert sorted(int(call["text"]) for call in folder.rig.called()) == list(range(200))
    eventually(lambda: folder.usage() == idle)


@pytest.mark.parametrize("step", ByHand.STEPS)
def test_a_caller_that_dies_after_a_step(folder, step):
    idle = folder.usage()
    for n in range(20):
        ByHand(folder, words=[json.dumps({"text": f"{n}", "sleep": 30})]).until(step).close()
    assert folder.run("m/echo", "text=next") == (0, "next\n", "")
    eventually(lambda: folder.usage() == idle and folder.rig.status("m")["running"] == "0")
    texts = [call["text"] for call in folder.rig.called()]
    assert len(set(texts)) == len(texts) and (step == "go" or texts == ["next"])


def test_more_dead_callers_than_slots(folder):
    idle = folder.usage()
    for _ in range(MAX_SLOTS + 50):
        ByHand(folder).until("take").close()
    assert folder.run("m/echo", "text=next") == (0, "next\n", "")
    eventually(lambda: folder.usage() == idle)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_real_callers_are_signalled_at_any_moment(folder, number):
    idle, chance, statuses = folder.usage(), random.Random(1), {}
    for n in range(150):
        caller = folder.start("m/do", json.dumps({"text": f"{n}", "sleep": 0.01}))
        survivor = folder.start("m/echo", f"text=s{n}")
        time.sleep(chance.random() * 0.04)
        caller.send_signal(number)
        output = caller.communicate(timeout=30)[0]
        statuses[f"{n}"] = caller.returncode
        assert output in ("", f"{n}\n") and survivor.communicate(timeout=30) == (f"s{n}\n", "")
    eventually(lambda: folder.usage() == idle)
    texts = [call["text"] for call in folder.rig.called()]
    assert len(set(texts)) == len(texts)
    assert {statuses[text] for text in texts if text in statuses} <= {0, 4, -number}


def test_words_that_are_cut_short_call_nothing(folder):
    with ByHand(folder).until("greet") as caller:
        caller.words.write(b"--frame=2,0\0text=half\0")
        caller.words.close()
        caller.control.write(b"go\n")
        assert caller.reply.read().startswith(b"2 ")
    assert folder.rig.called() == []


def test_with_the_exporter_gone(folder):
    sent = folder.start("m/do", '{"sleep": 60}')
    unsent = folder.start("m/echo", "text@=-", stdin=subprocess.PIPE)
    eventually(folder.rig.called)
    folder.process.kill(), folder.process.wait()
    assert "outcome is unknown" in sent.communicate(timeout=10)[1] and sent.returncode == 4
    assert "nothing was called" in unsent.communicate("late", timeout=10)[1] and unsent.returncode == 3
    assert folder.run("m/echo", "text=x") == (3, "", "run: nothing is exporting this folder, so nothing was called\n")
    assert len(folder.rig.called()) == 1
    eventually(lambda: folder.rig.journal("cancel"))


@pytest.mark.parametrize("grep", ["grep -R", "busybox grep -r"])
def test_a_grep_that_opens_the_fifos_spoils_no_call_and_ends(folder, grep):
    """It can only as root."""
    program("busybox")
    walkers = subprocess.Popen(
        ["sh", "-c", f"for n in 1 2 3 4 5; do {grep} nothing-has-this . & sleep 0.3; done; wait"],
        cwd=folder.path,
        stderr=subprocess.DEVNULL,
    )
    made = 0
    while walkers.poll() is None:
        callers = {n: folder.start("m/echo", f"text={n}") for n in range(made, made + 20)}
        made += 20
        assert {n: each.communicate(timeout=30) for n, each in callers.items()} == {n: (f"{n}\n", "") for n in callers}
    assert len(folder.rig.called()) == made
    folder.process.kill()
    eventually(lambda: not (folder.private / "tickets").exists())


def test_a_slot_that_has_been_listed_is_not_used(folder):
    with ByHand(folder).until("open") as caller:
        os.listdir(folder.private / caller.ticket)
        caller.control.write(b"- m/do/run\n")
        assert caller.reply.read() == b""


def test_what_the_callers_shell_has_set(folder):
    assert folder.sh("TMOUT=1 bash m/do/run sleep=1.5; m/echo/run text@=/dev/fd/7 7<README; echo $?") == "do\n2\n"


def test_a_result_that_is_cut_short_does_not_pass_for_whole(folder):
    caller = folder.start("m/do", '{"text": "x", "times": 5000000}')
    caller.stdout.read(1)
    folder.process.kill()
    assert "cut short" in caller.communicate(timeout=10)[1] and caller.returncode == 4


def test_a_caller_that_does_not_read_holds_up_nobody(folder):
    deaf = [folder.start("m/do", '{"text": "x", "times": 3000000}') for _ in range(10)]
    eventually(lambda: len(folder.rig.events("m", "result")) == 10)
    assert folder.run("m/echo", "text=next")[1] == "next\n"
    assert [len(each.communicate()[0]) for each in deaf] == [3000001] * 10


def test_control_characters_are_escaped_only_on_a_terminal(folder):
    ours, theirs = pty.openpty()
    assert folder.start("m/echo", "text=\x1b[2J", stdout=theirs).wait() == 0
    assert b"\x1b" not in (shown := os.read(ours, 100)) and b"[2J" in shown
    assert folder.run("m/echo", "text=\x1b[2J")[1] == "\x1b[2J\n"
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("fifo", ["requests", "tickets"])
def test_endless_junk_in_a_shared_fifo_costs_only_that_view(folder, export, fifo):
    other, idle = export(name="other"), folder.usage()
    script = 'while :; do cat /dev/urandom >"$0"; done'  # each cat ends when the exporter replaces the FIFO
    with subprocess.Popen(["sh", "-c", script, folder.private / fifo], process_group=0) as flood:
        try:
            time.sleep(2)
            assert other.run("m/echo", "text=other")[1] == "other\n"
            assert folder.usage()[2] <= idle[2] + MAX_SLOTS + 1
        finally:
            os.killpg(flood.pid, signal.SIGKILL)
    assert folder.run("m/echo", "text=after")[1] == "after\n"
    eventually(lambda: folder.usage() == idle, 40)
    assert [call["text"] for call in folder.rig.called()] == ["other", "after"]


def test_requests_that_nobody_waits_for_are_dropped(folder):
    idle = folder.usage()
    (folder.private / "requests").write_bytes(b"." * 60000)
    eventually(lambda: folder.usage() > idle)
    eventually(lambda: folder.usage() == idle)


def test_endless_junk_in_a_slot_meets_the_views_limit(rig, export):
    rig.serve(yaml="views: {box: {allow: ['m/*'], limits: {arguments: 1MiB}}}")
    folder = export("--view", "box")
    for fifo in ("words", "control"):
        with ByHand(folder).until("greet") as caller, pytest.raises(BrokenPipeError):
            for _ in range(30):
                getattr(caller, fifo).write(b"x" * 100000)
    with open("/dev/zero") as zeros:
        caller = folder.start("m/echo", "text@=-", stdin=zeros)
        assert "limit" in caller.communicate(timeout=30)[1] and caller.returncode in (2, 3)
    assert rig.called() == []


@pytest.mark.parametrize("tool", ["m/wipe", "m/echo/../wipe", "/m/echo", ".ctl", "m", ""])
def test_a_caller_can_name_only_what_is_exported(rig, export, tool):
    rig.serve(yaml="views: {box: {allow: [m/echo]}}")
    with ByHand(export("--view", "box"), tool).until("greet") as caller:
        assert caller.reply.read().startswith(b"2 1\nthere is no such tool")
    assert rig.called() == []


def test_fifos_that_are_removed_or_replaced_come_back(folder):
    bait = folder.rig.home / "bait"
    bait.write_text("mine")
    for name in ("requests", "tickets"):
        with contextlib.suppress(FileExistsError):
            (folder.private / name).unlink()
            (folder.private / name).symlink_to(bait)
    eventually(lambda: folder.run("m/echo", "text=x")[0] == 0)
    assert bait.read_text() == "mine"


@pytest.mark.parametrize("shell", FORKING_SHELLS)
def test_a_shell_that_can_no_longer_fork_once_the_call_has_gone(folder, shell):
    if os.getuid():
        pytest.skip("only root can become another user")
    folder.path.chmod(0o755)
    user = 2_000_000 + os.getpid()
    command = [*shell.split(), "m/do/run", "meet=2"]
    with subprocess.Popen(command, cwd=folder.path, user=user, stderr=subprocess.PIPE, text=True) as caller:
        eventually(folder.rig.called)
        subprocess.run(["prlimit", f"--pid={caller.pid}", "--nproc=1"], user=user, check=True)
        folder.run("m/do", "meet=2")
        assert "run: the " in caller.communicate(timeout=60)[1] and caller.returncode == 4


@pytest.mark.parametrize(("when", "status"), [("unconnected", 3), ("connected", 3), ("sent", 4)])
def test_a_signal_ends_run_while_the_daemon_is_stopped(folder, when, status):
    if when == "connected":
        folder.run("m/echo", "text=x")
    if when != "sent":
        folder.rig.daemon.send_signal(signal.SIGSTOP)
    try:
        with ByHand(folder, words=["sleep=60"]).until("go") as caller:
            if when == "sent":
                eventually(folder.rig.called)
                folder.rig.daemon.send_signal(signal.SIGSTOP)
            time.sleep(0.3)  # for the exporter to be waiting for the daemon
            caller.control.write(b"cancel\n")
            reply = caller.reply.read()
    finally:
        folder.rig.daemon.send_signal(signal.SIGCONT)
    cause = b"cancelled before" if when == "connected" else b"the mcpfs daemon does not answer"
    assert reply.startswith(b"%d 1\n%b" % (status, cause))
    assert folder.run("m/echo", "text=next")[0] == 0
    assert sum("sleep" in call for call in folder.rig.called()) == (when == "sent")
    eventually(lambda: when != "sent" or folder.rig.journal("cancel"))


def test_an_exporter_with_no_descriptor_left(folder):
    limits = resource.prlimit(pid := folder.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")) + 2, limits[1]))
    assert folder.run("m/peek") == (3, "", "run: the exporter has too many files open, so nothing was called\n")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert folder.run("m/peek")[0] == 0


def test_an_exporter_that_cannot_start_a_thread(tmp_path):
    private, (stop, stopper) = os.open(tmp_path, os.O_PATH), os.pipe()
    slots = Slots(private, lambda slot: slot.finish(0, b"", iter([b"done"])))
    (exporter := threading.Thread(target=slots.run, args=[stop, lambda: False])).start()
    command = ["sh", "-c", f"fifos={tmp_path} tool=t\n{argv.script(ninep_mcp.export.__path__[0] + '/run.sh')}"]
    usual = threading.stack_size(1 << 60)
    try:
        refused = subprocess.run(command, capture_output=True, text=True, timeout=30)
        left = sorted(os.listdir(tmp_path))
    finally:
        threading.stack_size(usual)
        later = subprocess.run(command, capture_output=True, text=True, timeout=30)
        os.write(stopper, b".")
        exporter.join()
        os.close(private), os.close(stop), os.close(stopper)
    assert (refused.returncode, later.stdout) == (3, "done") and "cannot start a thread" in refused.stderr
    assert not [name for name in left if len(name) == 16]


def test_a_full_disk(user, rig):
    user.write(".config/mcpfs/servers.json", {"m": rig.mock()})
    script = """
        mcpfs export disk/mcp >/dev/null 2>&1; n=0
        while true 2>/dev/null >disk/$((n += 1)); do :; done
        timeout 20 disk/mcp/m/peek/run; echo $?
        rm disk/[0-9]*; disk/mcp/m/peek/run; mcpfs umount disk/mcp >/dev/null 2>&1
    """
    lines = user.run(script, before="mkdir disk; mount -t tmpfs -o nr_inodes=300 none disk")
    assert lines == ["run: this folder's disk is full, so nothing was called", "3", "peek"]


@pytest.mark.parametrize("limit", ["watches", "instances"])
def test_with_nothing_left_of_inotify(user, limit):
    user.write(".config/mcpfs/servers.json", {})
    lines = user.run("mcpfs export mcp", before=f"echo 0 >/proc/sys/user/max_inotify_{limit}")
    assert lines[-1].endswith(f"is left; raise fs.inotify.max_user_{limit}")
