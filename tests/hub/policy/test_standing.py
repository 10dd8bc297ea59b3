"""Standing approvals, unless, and the folder of a job, through a daemon."""

import errno
import json
import os
import re

import pytest
from examples import example, transcript
from rig import can_confine, eventually, fails, missing
from ruled import SEND, TOOLS, audited, call, config, reload, serve, waiting

pytestmark = pytest.mark.long
APPROVE = {"approve": True}
MAIL = {"to": "a@example.com", "text": "Hi"}


def decision(rig, arguments):
    request = f"m/do\n--frame=1,0\0{json.dumps(arguments)}\0".encode()
    return json.loads(rig.client().query([".views", "v", "try"], request))["decision"].split(" by ")[0]


def approve(rig, view, arguments, *options):
    path, (name,) = view.start("m/do", arguments), waiting(rig)
    rig.run("approve", name, *options)
    assert view.read(f"{path}/wait") == "0\n"
    return name


def standing(rig):
    return [each["id"] for each in json.loads(rig.read(".approvals/.standing"))]


def test_the_manuals_example(rig):
    rig.serve({"mail": rig.mock({"tools": [{"name": "send"}]})}, "views: {agent: {allow: mail/*, approve: writes}}")
    rig.view("agent").start("mail/send", {"to": "ann@example.com", "body": "Hi"})
    commands, shown = transcript(example("$ mcpfs approve --list").replace("5e4eeda2ff", waiting(rig)[0]))
    runs = [rig.run(*line.split()[1:]) for line in commands.splitlines()]
    assert "".join(each.stdout + each.stderr for each in runs) == shown and standing(rig) == []


def test_it_covers_waiting_and_later_calls_outlasts_the_daemon_and_is_revoked(rig):
    view = serve(rig, APPROVE)
    calls = [view.start("m/do", MAIL | each) for each in ({}, {"text": "Bye"}, {"to": "b@example.com"})]
    name, _, other = [each["id"] for each in json.loads(rig.run("approve", "--list", "--json").stdout)]
    assert "has no argument too" in rig.run("approve", name, "--always", "--any", "too", status=2).stderr
    rig.run("approve", name, "--any", "to", status=2)
    rig.run("approve", name, "--always")
    assert [view.read(f"{each}/wait") for each in calls[:2]] == ["0\n"] * 2 and waiting(rig) == [other]
    rig.run("stop")
    view = serve(rig, APPROVE)
    assert view.call("m/do", MAIL | {"text": "Again"}) == "Again\n" and len(rig.called()) == 3
    assert audited(rig)[-1]["approval"]["id"] == name and f"\tstanding {name}\t" in rig.run("audit").stdout
    listed = f'{name}\tv\tm/do\talways\tany text that has no link; to = "a@example.com"\n'
    assert rig.run("approve", "--standing").stdout == listed
    with fails(errno.ENOENT):
        view.write(".approvals/.ctl", "revoke all")
    assert "no standing approval 12" in rig.run("approve", "--revoke", "12", status=1).stderr
    rig.run("approve", "--revoke", name)
    assert decision(rig, MAIL) == "needs approval"


def test_for_is_narrow_unless_any_widens_it(rig):
    view, insert, drop = serve(rig, APPROVE), {"query": "INSERT INTO t VALUES (1)"}, {"query": "DROP TABLE t"}
    approve(rig, view, insert, "--for", "1h")
    assert (decision(rig, insert), decision(rig, drop)) == ("allowed", "needs approval")
    approve(rig, view, {"n": 1}, "--for", "1h", "--any", "*")
    assert decision(rig, drop) == "allowed"
    rig.write(".approvals/.ctl", "revoke all")
    assert decision(rig, insert) == "needs approval"


def test_it_is_void_after_a_change_and_while_its_file_is_damaged(rig):
    view = serve(rig, APPROVE)
    changes = [
        lambda: reload(rig, {**APPROVE, "rate": "9/s"}),
        lambda: reload(rig, {**APPROVE, "rate": "9/s"}, servers={"m": {"cwd": "/"}}),
        lambda: (view.call("m/send", {"tools": [SEND, {"name": "do", "description": "New."}]}), view.ls("m")),
    ]
    for change in changes:
        name = approve(rig, view, MAIL, "--always")
        assert decision(rig, MAIL) == "allowed" and standing(rig) == [name]
        change()
        assert decision(rig, MAIL) == "needs approval" and standing(rig) == []
    rig.run("stop")
    approve(rig, serve(rig, APPROVE), MAIL, "--always"), rig.run("stop")
    rig.save("approvals.json", (rig.config / "approvals.json").read_text().replace('"version": 1', '"version": 2'))
    serve(rig, APPROVE)
    assert decision(rig, MAIL) == "needs approval"
    assert "from a later release" in rig.run("approve", "--standing", status=1).stderr


def test_undoing_a_change_brings_none_back_and_no_secret_is_stored(rig):
    view = rig.serve({"m": rig.mock({"tools": TOOLS}, env={"API_TOKEN": "hunter2"})}, config(APPROVE)).view("v")
    arguments = {"password": "tiger", "a": "hunter2", "b": "postgres://me:lion99@db"}
    approve(rig, view, arguments, "--always")
    assert not re.search("tiger|hunter2|lion99", (rig.config / "approvals.json").read_text())
    reload(rig, APPROVE)
    assert decision(rig, arguments) == "allowed"
    reload(rig, {**APPROVE, "rate": "9/s"}), reload(rig, APPROVE)
    assert decision(rig, arguments) == "needs approval"


def test_a_queued_call_is_not_sent_once_its_approval_is_revoked(rig):
    view = rig.serve({"m": rig.mock({"tools": TOOLS}, concurrency=1)}, config(APPROVE)).view("v")
    approve(rig, view, MAIL, "--always")
    slow = rig.start("m/do", {"sleep": 60})
    eventually(lambda: len(rig.called()) == 2)
    queued = view.start("m/do", MAIL)
    eventually(lambda: "status: queued" in view.read(f"{queued}/status"))
    rig.write(".approvals/.ctl", "revoke all"), rig.write(f"{slow}/ctl", "cancel")
    assert view.read(f"{queued}/wait") == "3\n" and len(rig.called()) == 2


def test_unless_spares_only_what_surely_passes(rig):
    (docs := rig.home / "docs").mkdir()
    (docs / "out").symlink_to(rig.home)
    view = serve(rig, {**APPROVE, "unless": {"path": {"under": str(docs)}}})
    assert view.call("m/do", {"path": f"{docs}/a"}) and "without waiting" in view.read("m/do/help")
    doubts = [{}, {"path": f"{docs}/out/a"}, {"path": f"{docs}/../a"}, {"path": f"{docs}/a", "Path": "/a"}, {"path": 1}]
    assert {decision(rig, each) for each in doubts} == {"needs approval"}


def test_view_lists_the_writers_that_nothing_covers(rig):
    rig.serve({"m": rig.mock()}, config(APPROVE, {"tools": "m/echo", "rate": "1/s"}))
    assert re.findall(r"unguarded +(\S+)", rig.run("view", "v").stdout) == ["m/echo", "m/wipe"]
    reload(rig, {"approve": False}, approve="writes")
    assert json.loads(rig.read(".views/v/report"))["unguarded"] == ["m/do"]


def job(rig, folder, script, *options):
    if not can_confine():
        missing("user namespaces are missing")
    (rig.home / folder).mkdir(exist_ok=True)
    return rig.spawn("exec", *(options or ("--view", "v")), "--", "sh", "-c", script, cwd=rig.home / folder)


def test_a_dot_is_each_jobs_own_folder(rig):
    rule = {"require": {"path": {"under": "."}}, **APPROVE, "unless": {"path": {"under": "./docs"}}, "rate": "3/h"}
    serve(rig, rule, servers={"m": {"cwd": "."}})
    script = f"""m.do cwd=1 path=$PWD/docs/a; touch ready
        until [ -e ../one/ready -a -e ../two/ready ]; do sleep .1; done
        m.do path={rig.home}/a; echo $?; mcpfs call m/do path=$PWD/../a; echo $?"""
    for name, each in [(name, job(rig, name, script)) for name in ("one", "two")]:
        out, errors = each.communicate(timeout=60)
        assert out == f"{rig.home}/{name}\n5\n5\n" and f"under {rig.home}/{name}\n" in errors
    (rig.home / "one/docs").symlink_to("/etc")
    linked = job(rig, "one", "m.do path=$PWD/docs/a; echo $?; m.do path=$PWD/a; m.do path=$PWD/a; echo $?")
    rig.run("approve", waiting(rig)[0], "--always")
    assert linked.communicate(timeout=60)[0] == "5\ndo\n3\n"  # the jobs share the view's rate
    assert f" in {rig.home}/one\t" in rig.run("approve", "--standing").stdout
    assert "only under mcpfs exec" in call(rig, "m/do", f"path={rig.home}/one/a", status=3).stderr
    assert {line["view"] for line in audited(rig)} == {"v"} and len(rig.called()) == 3
    eventually(lambda: "job" not in "".join(rig.ls(".views")))
    assert "FAULT" not in rig.run("doctor").stdout


def test_outside_a_job_a_dot_refuses_and_view_tries_it_here(rig):
    serve(rig, {"require": {"path": {"under": "."}}})
    assert "only under mcpfs exec" in call(rig, "m/do", f"path={rig.home}/a", status=5).stderr
    assert rig.run("view", "v", "--try", "m/do", f"path={rig.home}/a").stdout.startswith("allowed\n")
    rig.run("view", "v", "--try", "m/do", "path=/etc/a", status=5)
    rig.configure(yaml=config({"require": {"path": {"under": "${PWD}/docs"}}}))
    with fails(errno.EINVAL, "write . in under"):
        rig.write(".ctl", "reload")


def test_confine_takes_the_jobs_folder_and_no_link_in_it(rig):
    server = {"command": "sh", "args": ["-c", 'touch "$0/one/out/a" "$0/two/a"; exec "$@"', str(rig.home)]}
    mock = rig.mock(confine={"write": ["./out"], "read": [os.path.dirname(rig.mock()["args"][1])]})
    server["args"] += [mock["command"], *mock["args"]]
    mock["env"]["JOURNAL"] = "/tmp/journal"
    mock["confine"]["read"] += [
        os.path.dirname(os.path.dirname(it)) for it in (mock["command"], os.path.realpath(mock["command"]))
    ]
    rig.serve({"m": mock | server})
    (rig.home / "one/out").mkdir(parents=True), (rig.home / "two").mkdir()
    assert job(rig, "one", "m.do", "--allow", "m/*").communicate(timeout=60)[0] == "do\n"
    assert (rig.home / "one/out/a").exists() and not (rig.home / "two/a").exists()
    (rig.home / "two/out").symlink_to(rig.home)
    assert "is a link" in job(rig, "two", "mcpfs call m/do", "--allow", "m/*").communicate(timeout=60)[1]
    assert "only under mcpfs exec" in rig.run("call", "m/do", status=3).stderr
