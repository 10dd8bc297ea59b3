"""What the audit log says of refusals and arguments, and mcpfs audit."""

import contextlib
import json
import re

import pytest
from rig import can_confine, missing
from ruled import audited, call, config, serve, waiting

from ninep_mcp.errors import Error

RULE = {"require": {"bad": {"absent": True}}}


def test_a_refusal_has_its_rule_and_no_value(rig):
    serve(rig, RULE, audit_arguments=False, audit_results=False)
    call(rig, "m/do", "bad=private", status=5), call(rig, "m/do"), rig.call("m/do", {})
    refused, done = audited(rig, "--view", "v")
    assert " ".join(done) == "time view client job config server tool call outcome exit errno ms"
    assert list(refused) == [*done, "rule", "reason", "error"] and audited(rig, "--refused") == [refused]
    line = rig.run("audit", "--refused").stdout
    assert line.endswith("\tv\tm/do\trefused\texit 5\tmcpfs.yaml:8: refused: bad must be left out\n")


def test_arguments_are_masked_and_cut(rig):
    rig.serve({"m": rig.mock(env={"API_TOKEN": "hunter2"})}, config(RULE, audit_arguments=True))
    view = rig.view("v")
    view.call("m/do", b'{"a": "\\u0068unter2",\n"n": 1.10}'), view.call("m/do", {"a": "x" * 4084 + "hunter2"})
    call(rig, "m/do", "bad=1", status=5), rig.call("m/do", {"a": 1})
    short, long, refused, owners = audited(rig)
    assert short["arguments"] == {"a": "***", "n": 1.1} and refused["arguments"] == {"bad": 1}
    assert (long["arguments"][-5:], long["arguments_size"]) == ("xx***", 4100) and "arguments" not in owners


def test_a_flood_of_refusals_pushes_no_call_out(rig):
    view = serve(rig, RULE, top={"audit_size": 4000})
    for n in range(5):
        view.call("m/do", {"n": n})
        for arguments in [{"bad": 1}, b"not JSON"] * 100:
            with contextlib.suppress(Error):
                view.call("m/do", arguments)
    lines = audited(rig)
    assert [line["outcome"] for line in lines].count("done") == 5 and lines[-2]["outcome"] == "refused"
    assert sum(path.stat().st_size for path in rig.home.glob(".local/state/mcpfs/audit*")) < 6 * 4000


def test_following_across_rotations(rig):
    view = serve(rig, top={"audit_size": 1500})
    view.call("m/do", {})
    follower, numbers = rig.spawn("audit", "-f", "--json"), []
    for _ in range(4):
        numbers += [json.loads(follower.stdout.readline())["call"] for _ in range(10 if numbers else 1)]
        for _ in range(10):
            view.call("m/do", {})
    follower.kill()
    follower.communicate()
    assert numbers == list(range(1, 32))


def test_results_and_errors_are_kept_masked_and_cut(rig):
    rig.serve({"m": rig.mock(env={"API_TOKEN": "hunter2"})}, config(mask_secrets=False))
    view = rig.view("v")
    view.call("m/do", {"text": "a hunter2 password=tiger99"}), view.call("m/do", {"text": "x", "times": 5000})
    rig.call("m/do", {}), rig.run("call", "m/do", json.dumps({"error": {"code": 1, "message": "no hunter2"}}), status=1)
    short, long, owners, failed = audited(rig)
    assert (short["result"], short["result_size"], short["config"]) == ("a *** password=***\n", 27, str(rig.config))
    assert (long["result"], long["result_size"]) == ("x" * 4096, 5001)
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n-----END OPENSSH PRIVATE KEY-----"
    view.call("m/do", {"text": key}), view.call("m/do", {"text": '{"credentials": {"value": "b3BlbnNz"}}'})
    assert ["b3BlbnNz" in line["result"] for line in audited(rig)[4:]] == [False, False]
    assert "result" not in owners and failed["error"] == "no *** (JSON-RPC error 1)"


def test_a_call_of_a_tool_that_the_view_lacks_has_a_line(rig):
    serve(rig, deny="m/send")
    call(rig, "m/send", status=2), call(rig, "@a/b/c", status=2), rig.run("call", "m/none", status=2)
    rig.run("ls", "--view", "v", "m/send", status=1)
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "m__send"}}
    rig.run("bridge", "--flat", "--view", "v", input=json.dumps(request))
    lines = [(it["server"], it["tool"], it["outcome"]) for it in audited(rig, "--refused")]
    assert lines == [("m", "send", "refused"), ("@a/b", "c", "refused"), ("m", "send", "refused")]


@pytest.mark.long
def test_jobs_are_told_apart_and_summed_up(rig):
    def job(script):
        return rig.spawn("exec", "--view", "v", "--", "sh", "-c", script, cwd=rig.home / "work")

    if not can_confine():
        missing("user namespaces are missing")
    serve(rig, RULE, {"tools": "m/send", "approve": True}), (rig.home / "work").mkdir()
    first = job("m.send owner=a; m.send owner=a; m.do bad=1; mcpfs exec -- m.do crash=1")
    (name,) = waiting(rig)
    job("m.do; mcpfs call m/do").communicate(), call(rig, "m/do")
    assert [it["tool"] for it in audited(rig, "--job", "last")] == ["do", "do"]
    owner = json.loads(rig.read(f".approvals/{name}/request"))["job"]
    rig.run("approve", name, "--always"), first.communicate(), job(":").communicate()
    assert len(audited(rig, "--job", owner)) == 4 and audited(rig, "--job", "last") == []
    shown = re.sub(r"job \w{12}, view v, \w+ \d+ \d\d:\d\d to \d\d:\d\d", "JOB", rig.run("audit", "--summary").stdout)
    assert shown.replace(str(rig.home), "~") == SUMMARY
    assert len(audited(rig, "--since", "1h")) == 7 and audited(rig, "--since", "2999-01-01") == []
    rig.run("audit", "--since", "noon", status=2), rig.run("audit", "--job", "other", status=1)


SUMMARY = """\
JOB
  in ~/work
  $ mcpfs exec --view v -- sh -c 'm.send owner=a; m.send owner=a; m.do bad=1; mcpfs exec -- m.do crash=1'
  m/do: 1 refused, 1 unknown
  m/send: 2 done (1 approved, 1 by a standing approval)
  unknown: m/do {"crash": 1}
  refused: m/do {"bad": 1}
  approved: m/send {"owner": "a"}
JOB
  in ~/work
  $ mcpfs exec --view v -- sh -c 'm.do; mcpfs call m/do'
  m/do: 2 done
JOB
  in ~/work
  $ mcpfs exec --view v -- sh -c :
  no calls
no job, view v
  m/do: 1 done
"""


def test_a_line_of_the_release_before_still_opens(rig):
    by = {"number": 1, "kind": "9P2000", "peer": "pid 1 uid 0"}
    line = {"time": "2026-01-01T00:00:00.000Z", "view": "v", "client": by, "server": "m", "tool": "do", "call": 1}
    line |= {"outcome": "done", "exit": 0, "errno": None, "ms": 1, "approval": {"id": "a", "by": by, "for": 600}}
    (rig.home / "old.jsonl").write_text(json.dumps(line) + "\n"), rig.configure(yaml="audit: ~/old.jsonl")
    assert audited(rig) == [line] and "\tm/do\tdone\t" in rig.run("audit").stdout
    assert rig.run("audit", "--summary").stdout == "no job, view v\n  m/do: 1 done (1 by a standing approval)\n"
