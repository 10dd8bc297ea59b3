"""The owner's approval: of the exact bytes, once, and never of a call that has stopped waiting."""

import errno
import json
import os
import re
import signal
import time

import pytest
from rig import MCPFS, eventually, fails
from ruled import TOOLS, audited, bridge, call, config, reload, serve, waiting
from terminal import Terminal

pytestmark = pytest.mark.long
APPROVE = {"approve": True}


def test_it_is_a_file_that_only_the_owner_has_and_is_used_once(rig):
    view = serve(rig, {**APPROVE, "set": {"owner": "acme"}})
    arguments = '{"owner":"acme","text": "a",  "n": 1.10}'
    calls = [f"m/do/.calls/{view.read('m/do/.new').strip()}" for _ in range(2)]
    for each in calls:
        view.write(f"{each}/args", arguments.replace('"owner":"acme",', ""))
    first, second = waiting(rig, 2)
    request = rig.read(f".approvals/{first}/request")
    assert request.endswith(f'"arguments":{arguments}}}\n')
    assert [json.loads(request)[key] for key in ("view", "server", "tool")] == ["v", "m", "do"]
    assert view.read(f"{calls[0]}/status").startswith("status: waiting\nmessage: waiting for the owner's approval\n")
    with fails(errno.ENOENT):
        view.write(f".approvals/{first}/ctl", "approve")
    for wrong in ("yes", "approve soon", "approved"):
        with fails(errno.EINVAL):
            rig.write(f".approvals/{first}/ctl", wrong)
    assert rig.called() == []
    with rig.client().open([".approvals", first, "ctl"], 1) as control:
        control.write(b"approve\n")
        with fails(errno.ENOENT):
            control.write(b"approve\n")
    rig.run("deny", second, "not", "today")
    outcomes = sorted((view.read(f"{each}/wait"), view.read(f"{each}/error")) for each in calls)
    assert outcomes == [("0\n", ""), ("5\n", "refused by the owner: not today\n")]
    assert [arguments in each["line"] for each in rig.journal("call")] == [True]
    approved, denied = sorted(audited(rig), key=lambda line: line["exit"])
    assert approved["approval"]["id"] == first and str(os.getpid()) in approved["approval"]["by"]["peer"]
    assert (denied["outcome"], denied["rule"], denied["denial"]["id"]) == ("refused", "mcpfs.yaml:8", second)
    assert "\tapproved by " in rig.run("audit").stdout
    assert f"no call {first} is waiting" in rig.run("approve", first, status=1).stderr


ENDINGS = {
    "interrupted": (lambda rig, caller: caller.send_signal(signal.SIGINT), 3),
    "killed": (lambda rig, caller: caller.kill(), -9),
    "tool denied": (lambda rig, caller: reload(rig, APPROVE, deny="m/do"), 3),
    "rule added": (lambda rig, caller: reload(rig, APPROVE, {"require": {"a": {"equals": 1}}}), 3),
    "server moved": (lambda rig, caller: reload(rig, APPROVE, servers={"m": {"cwd": "/"}}), 3),
    "rule removed": (lambda rig, caller: reload(rig), 3),
    "view removed": (lambda rig, caller: (rig.configure(yaml=""), rig.write(".ctl", "reload")), None),
    "daemon stopped": (lambda rig, caller: (rig.run("stop"), serve(rig, APPROVE)), 3),
    "daemon killed": (lambda rig, caller: (rig.daemon.kill(), rig.daemon.wait(), serve(rig, APPROVE)), 4),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_call_that_has_stopped_waiting_never_runs(rig, ending):
    serve(rig, APPROVE)
    caller = rig.spawn("call", "--view", "v", "m/do")
    (name,), (end, status) = waiting(rig), ENDINGS[ending]
    end(rig, caller)
    caller.communicate(timeout=30)
    assert status in (None, caller.returncode)
    eventually(lambda: rig.ls(".approvals") == [])
    rig.run("approve", name, status=1)
    assert rig.call("m/do", {"text": "after"}) and rig.called() == [{"text": "after"}]


def test_the_wait_has_its_own_time_and_a_limit(rig):
    rig.serve({"m": rig.mock({"tools": TOOLS}, timeout=1)}, config(APPROVE, limits={"approvals": 1}))
    caller = rig.spawn("call", "--view", "v", "m/do")
    (name,) = waiting(rig)
    assert "limit on calls that wait for approval (1)" in call(rig, "m/do", status=3).stderr
    time.sleep(1.2)
    reload(rig, {"tools": "m/send", "rate": "1/h"}, APPROVE, top={"approval_timeout": "0.3s"})
    rig.run("approve", name)
    assert caller.communicate() == ("do\n", "mcpfs: waiting for the owner's approval\n")
    assert "nobody approved it within 0.3 s" in call(rig, "m/do", status=5).stderr and len(rig.called()) == 1


def test_a_waiting_call_counts_against_its_rate_however_long_it_waits(rig):
    view = serve(rig, {**APPROVE, "rate": "1/0.2s"})
    view.start("m/do", {})
    time.sleep(0.3)
    assert "past this view's rate" in call(rig, "m/do", status=3).stderr


def test_a_caller_in_a_folder_or_behind_the_bridge_cancels(rig, export):
    serve(rig, APPROVE)
    callers = export("--view", "v").start("m/do"), bridge(rig, "{}")
    waiting(rig, 2)
    callers[0].terminate()
    callers[1].communicate('{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}\n')
    callers[0].communicate()
    eventually(lambda: rig.ls(".approvals") == [])
    assert callers[0].returncode == 3 and rig.called() == []


def test_approving_for_a_while(rig):
    view = serve(rig, {**APPROVE, "tools": "m/*", "require": {"bad": {"absent": True}}})
    calls = [view.start("m/do", {}), view.start("m/do", {}), view.start("m/send", {})]
    waiting(rig, 3)
    rig.run("approve", rig.run("approve", "--list").stdout.split()[0], "--for", "1h")
    assert [view.read(f"{each}/wait") for each in calls[:2]] == ["0\n"] * 2 and view.call("m/do", {}) == "do\n"
    with fails(errno.EPERM):
        view.call("m/do", {"bad": 1})
    assert [each["path"] for each in json.loads(rig.run("approve", "--list", "--json").stdout)] == ["m/send"]
    rig.run("approve", waiting(rig)[0], "--for", "0.1s")
    assert view.read(f"{calls[2]}/wait") == "0\n"
    time.sleep(0.2)
    view.start("m/send", {})
    assert waiting(rig) and len(rig.called()) == 4


def test_the_owner_sees_it_whole_at_a_terminal_and_the_callers_are_told(rig, export):
    serve(rig, APPROVE)
    folder, text = export("--view", "v"), "\x1b[2J\u202e\u200f\u200b\x7fé\n" + "x" * 5000 + "end"
    with Terminal(rig, [*MCPFS, "approve"]) as owner:
        owner.expect("Waiting for calls", "y\n")  # typed too early
        with Terminal(rig, [*MCPFS, "call", "--view", "v", "m/do", json.dumps({"a": text})]) as caller:
            caller.expect("waiting for the owner's approval")
            owner.expect(r"| \u001b[2J\u202e\u200f\u200b\u007fé")
            for _ in range(3):
                owner.expect("more rows, or n and a reason] ", "\n")
            owner.expect("Run m/do in the view v?")
            assert "x" * 5000 + "end" in re.sub(r"\[Enter.*?] |\x1b\[K|[\r\n +]", "", owner.shown)
            assert (
                len(rig.ls(".approvals")) == 1
                and rig.run("approve", "--list").stdout[:-1].replace("\t", "").isprintable()
            )
            owner.expect("] ", "y\n")
            caller.expect("do\r\n")
        for command in (f"{folder.path}/m/do/run", "mcpfs call --view v m/do >/dev/null"):
            with Terminal(rig, ["sh", "-c", command]) as caller:
                caller.expect("waiting for the owner's approval")
                owner.expect("] ", "n too risky\n")
                caller.expect("refused by the owner: too risky")
    assert rig.called() == [{"a": text}] and "no terminal" in rig.run("approve", status=2).stderr


def test_the_bridge_reports_progress_and_on_approval_gets_the_request(rig):
    serve(rig, APPROVE, top={"on_approval": ["sh", "-c", "cat >draft; mv draft request"]})
    client = bridge(rig, '{"text": "$(x)"}', progressToken=7)
    progress = json.loads(client.stdout.readline())["params"]
    assert (progress["progressToken"], progress["message"]) == (7, "waiting for the owner's approval")
    eventually((rig.home / "request").exists)
    request = json.loads((rig.home / "request").read_text())
    assert request["arguments"] == {"text": "$(x)"} and request["client"]["kind"] == "bridge"
    rig.run("approve", request["id"])
    assert json.loads(client.communicate()[0])["result"]["content"][0]["text"] == "$(x)"
