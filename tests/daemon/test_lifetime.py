"""What must outlast a daemon, a suspend, a slow save or a logout."""

import concurrent.futures
import json
import os
import shutil
import socket
import sys
import time

import pytest
from rig import alive, eventually
from ruled import audited, config, serve, waiting

from ninep_mcp.clientlib.call import Call
from ninep_mcp.ninep.codec import OWRITE
from ninep_mcp.schema import argv

pytestmark = pytest.mark.long
# A daemon whose wall clock is ahead by what the file has. Its monotonic clock is not, as after a suspend.
SHIFTED = """import os, pathlib, time; real = time.time_ns; shift = pathlib.Path(os.environ["HOME"], "shift")
time.time_ns = lambda: real() + int(shift.read_text()) * 10**9; time.time = lambda: time.time_ns() / 1e9
from ninep_mcp.cli.main import main; main()"""


@pytest.fixture
def shift(rig, monkeypatch):
    def move(seconds):
        (rig.home / "draft").write_text(str(seconds))
        (rig.home / "draft").rename(rig.home / "shift")

    move(0)
    monkeypatch.setattr("rig.MCPFS", [sys.executable, "-c", SHIFTED])
    return move


def test_a_saved_config_stays_while_views_come_and_go(rig):
    def churn():
        with rig.client() as client:
            while not stop:
                with client.open([".views", ".new"], OWRITE) as file:
                    file.write(json.dumps({"name": f"t{os.urandom(4).hex()}", "allow": ["m/*"]}).encode())

    with socket.create_server(("127.0.0.1", 0)) as taken, concurrent.futures.ThreadPoolExecutor() as pool:
        blocked, stop = {"listen": f"localhost:{taken.getsockname()[1]}"}, False
        rig.serve(yaml=json.dumps({"views": {"blocked": blocked}}))
        churning = [pool.submit(churn) for _ in range(3)]
        try:
            for tool in ("echo", "peek") * 8:
                rig.configure(yaml=json.dumps({"views": {"blocked": blocked, "v": {"allow": f"m/{tool}"}}}))
                rig.read(".config/error"), time.sleep(0.05)
                assert json.loads(rig.read(".views/v/report"))["tools"] == [f"m/{tool}"]
        finally:
            stop = True
        assert [each.result() for each in churning] == [None] * 3


def test_a_call_that_was_approved_for_one_server_never_goes_to_another(rig):
    view = rig.serve({"m": rig.mock({"start_delay": 2})}, config({"approve": True})).view("v")
    call = view.start("m/do", {})
    os.kill(rig.journal("start")[0]["pid"], 9)
    eventually(lambda: view.status("m")["status"] != "connected")
    rig.write(f".approvals/{waiting(rig)[0]}/ctl", "approve")
    eventually(lambda: len(rig.journal("start")) == 2)
    rig.configure({"m": rig.mock(env={"ACCOUNT": "another"})})
    assert view.read(f"{call}/wait") == "3\n" and rig.called() == []


def test_a_suspend_ends_an_approval_and_frees_a_rate(rig, shift):
    view = serve(rig, {"approve": True}, {"tools": "m/send", "rate": "1/h"})
    view.start("m/do", {}), view.call("m/send", {})
    rig.run("approve", waiting(rig)[0], "--for", "10m")
    view.call("m/do", {}), rig.run("call", "--view", "v", "m/send", "{}", status=3)
    shift(12 * 3600)
    view.start("m/do", {}), view.call("m/send", {})
    assert waiting(rig)
    shift(-24 * 3600)  # a clock that is set back holds a rate for no longer than its window
    assert "in 3600 s" in rig.run("call", "--view", "v", "m/send", "{}", status=3).stderr
    shift(-23 * 3600 + 5)
    view.call("m/send", {})


def test_rates_and_approvals_outlast_the_daemon(rig):
    rig.configure({"m": rig.mock()}, config({"rate": "2/h"}, {"tools": "m/peek", "approve": True}))
    assert [rig.run("exec", "--view", "v", "--", "m.do", status=None).returncode for _ in range(4)] == [0, 0, 3, 3]
    caller = rig.spawn("exec", "--view", "v", "--", "m.peek")
    request = eventually(lambda: os.path.exists(rig.socket) and rig.run("approve", "--list").stdout).split()[0]
    rig.run("approve", request, "--for", "10m")
    assert caller.communicate()[0] == "peek\n"
    rig.run("stop")
    assert rig.run("exec", "--view", "v", "--", "m.peek").stdout == "peek\n"
    rig.configure(
        {"m": rig.mock(env={"ACCOUNT": "another"})}, config({"tools": "m/peek", "approve": True}, approval_timeout=0.1)
    )
    rig.run("exec", "--view", "v", "--", "m.peek", status=5)


def test_a_result_in_the_background_outlasts_the_exec_whose_daemon_it_is(rig):
    rig.configure({"m": rig.mock()})
    job = rig.spawn("exec", "--allow", "m/*", "--", "sh", "-c", "echo; read x", stdin=-1)
    job.stdout.readline()
    call, pid = rig.run("call", "--background", "m/echo", "text=kept").stdout.strip(), rig.report()["pid"]
    job.communicate("\n"), time.sleep(1.5)
    assert rig.run("read", f"{call}/text").stdout == "kept\n"
    eventually(lambda: not alive(pid))


def test_a_background_call_that_ends_at_once_is_left_unread(rig):
    with Call(rig.serve().client(), ["m", "do"]) as call:
        status = call.status
        call.status = lambda: eventually(lambda: "exit" in (fields := status()) and fields)
        assert call.start(argv.pack([], {})) is None and rig.called() == [{}]


@pytest.mark.slow
def test_refusals_in_many_daemons_push_out_no_call(rig):
    rig.configure({"m": rig.mock()}, config({"require": {"bad": {"absent": True}}}, top={"audit_size": 4000}))
    rig.run("exec", "--view", "v", "--", "m.do")
    for _ in range(20):
        rig.run("exec", "--view", "v", "--", "sh", "-c", "for n in 1 2 3 4; do m.do bad=1; done", status=5)
    assert audited(rig)[0]["outcome"] == "done" and not (rig.home / ".local/state/mcpfs/audit.jsonl.1").exists()


@pytest.mark.parametrize("name", ["servers.json", "mcpfs.yaml"])
def test_an_empty_file_is_applied_only_when_asked(rig, name):
    rig.serve(yaml="views: {v: {allow: m/*}}")
    (rig.config / name).write_text("")
    assert f"{name} is empty" in rig.run("call", "--view", "v", "m/do").stderr
    rig.write(".ctl", "reload")
    rig.run("call", "--view", "v", "m/do", status=2 if name == "servers.json" else 3)


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: folder.rename(folder.with_name("old"))])
def test_a_projects_folder_that_goes_and_comes_back(rig, remove):
    def write(name):
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps({"mcpServers": {name: rig.mock()}}))

    path = rig.home / "project/.cursor/mcp.json"
    write("old")
    rig.socket = json.loads(rig.run("--config", str(path), "ls") and rig.run("status", "--all", "--json").stdout)[0][
        "socket"
    ]
    remove(path.parent), time.sleep(0.5), write("new")
    eventually(lambda: "new" in rig.ls())


@pytest.mark.parametrize("command", [["logs", "m"], ["restart"], ["restart", "m"], ["doctor"]])
def test_with_an_address_no_command_starts_the_owners_daemon(rig, command):
    rig.configure({"m": rig.mock()})
    done = rig.run(*command, env={**rig.env, "MCPFS_ADDRESS": f"{rig.home}/elsewhere"}, status=1)
    assert "only the owner" in done.stderr and not os.path.exists(rig.socket)


def test_it_listens_again_when_its_folder_is_removed_or_else_ends(rig):
    rig.serve(yaml="views: {v: {allow: m/*}}")
    shutil.rmtree(rig.home / "run")
    assert rig.run("call", "--view", "v", "m/echo", "text=hi").stdout == "hi\n" and alive(rig.daemon.pid)
    shutil.rmtree(rig.home / "run"), (rig.home / "run").touch()
    assert rig.daemon.wait(20) == 0


def test_stop_finds_a_daemon_whose_socket_has_just_gone(served):
    shutil.rmtree(served.home / "run")
    assert served.run("stop").stderr == "" and served.daemon.wait(20) == 0


def test_a_restart_waits_neither_for_the_owner_nor_for_the_clock(rig, shift):
    view = serve(rig, {"approve": True})
    caller, _ = rig.spawn("call", "--view", "v", "m/do"), waiting(rig)
    view.start("m/send", {}), eventually(rig.called), time.sleep(0.1), shift(-3600)
    rig.run("restart")
    assert "restarting" in caller.communicate()[1] and caller.returncode == 3 and len(rig.called()) == 1


def test_the_folder_of_an_exec_that_was_killed_with_its_exporter_is_swept(served):
    job = served.spawn("exec", "--allow", "m/*", "--", "sh", "-c", "echo $$; read x", stdin=-1)
    command = int(job.stdout.readline())
    (exporter,) = {int(it["peer"].split()[1]) for it in served.report()["clients"] if it["kind"] == "exporter"}
    served.run("exec", "--allow", "m/*", "--", "true")
    assert len([*served.home.glob(".cache/mcpfs/exec.*/mcp/INDEX")]) == 1
    os.kill(job.pid, 9), os.kill(exporter, 9), job.communicate()
    eventually(lambda: not alive(command))
    eventually(
        lambda: served.run("exec", "--allow", "m/*", "--", "true") and not [*served.home.glob(".cache/mcpfs/exec.*")]
    )


def test_notices_that_stay_open_count_against_their_own_view(rig):
    ruled = {"allow": "m/*", "rules": [{"tools": "m/*", "approve": True}], "limits": {"held": "4MiB"}}
    notice = ["sh", "-c", "echo >>notices; until [ -e end ] || [ ! -e config ]; do sleep 0.5; done"]
    rig.serve(yaml=json.dumps({"on_approval": notice, "views": {"a": ruled, "b": ruled}}))
    for _ in range(33):
        call = rig.view("a").start("m/do", {"text": "x" * 50_000})
        waiting(rig), rig.view("a").write(f"{call}/ctl", "cancel")
    assert rig.view("a").report()["held"] > 32 * 50_000
    rig.view("b").start("m/do", {})
    eventually(lambda: (rig.home / "notices").read_text() == "\n" * 33)
    (rig.home / "end").touch()


def test_only_granted_tools_of_present_views_are_pinned(rig):
    def pinned(view):
        rig.configure(yaml=json.dumps({"views": {view: {"allow": "m/echo", "pin": True}}}))
        rig.run("call", "--view", view, "m/echo", "text=hi")
        return {name: [*it["m"]] for name, it in json.loads((rig.config / "pins.json").read_text())["views"].items()}

    rig.serve()
    assert (pinned("one"), pinned("two")) == ({"one": ["echo"]}, {"two": ["echo"]})
