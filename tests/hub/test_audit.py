"""The audit log, when its folder or its disk fails."""

import json
import resource
import shutil
import time

import pytest


def audited(rig):
    rig.serve(yaml="audit: ~/logs/audit.jsonl").call("m/peek", {})
    rig.report()  # by which time the line is written
    return rig.home / "logs/audit.jsonl"


def last_tool(rig, log):
    rig.call("m/do", {})
    assert rig.report()["audit_error"] is None
    return json.loads(log.read_text().splitlines()[-1])["tool"]


def rename(folder):
    folder.rename(folder.with_name("old"))
    time.sleep(1.1)


@pytest.mark.parametrize("remove", [shutil.rmtree, rename])
@pytest.mark.parametrize("is_made_again", [False, True])
def test_it_resumes_after_its_folder_has_gone(rig, remove, is_made_again):
    log = audited(rig)
    remove(log.parent)
    if is_made_again:
        log.parent.mkdir()
    assert last_tool(rig, log) == "do"


def test_after_a_write_that_was_cut_short_it_tells_and_resumes_on_a_fresh_line(rig):
    log = audited(rig)
    log.write_text(log.read_text() * 100)  # the limit is on the daemon's other files too
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_FSIZE, (log.stat().st_size + 50, resource.RLIM_INFINITY))
    for _ in range(2):
        assert rig.call("m/peek", {}) == "peek\n"
    problem = f"cannot write the audit log {log}: File too large; calls not recorded: 2"
    assert rig.run("status").stderr == f"mcpfs: {problem}\n"
    assert rig.read(".status").endswith(f"audit\terror\t{problem}\n")
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert last_tool(rig, log) == "do"
    assert [len(line) for line in log.read_text().splitlines()[100:-1]] == [50]


def test_a_line_that_an_earlier_daemon_left_unfinished_is_not_continued(rig):
    (rig.home / "logs").mkdir()
    (rig.home / "logs/audit.jsonl").write_text('{"time": "20')
    log = audited(rig)
    assert last_tool(rig, log) == "do"
    assert json.loads(log.read_text().splitlines()[1])["tool"] == "peek"


def test_a_folder_that_cannot_be_made_is_told_to_the_owner_alone(rig):
    (rig.home / "logs").write_text("")
    rig.serve(yaml="audit: ~/logs/audit.jsonl\nviews: {box: {allow: '*/*'}}")
    assert "Not a directory" in rig.report()["audit_error"] and rig.view("box").report()["audit_error"] is None
    (rig.home / "logs").unlink()
    assert last_tool(rig, rig.home / "logs/audit.jsonl") == "do"
