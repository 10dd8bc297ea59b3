"""What a server says of itself: its instructions, its skills, and URLs for a person to open."""

import errno
import hashlib
import json

import pytest
from remote import sdk_entry
from rig import MCPFS, fails, program
from terminal import Terminal

pytestmark = pytest.mark.long
SKILL = "---\nname: pdf\ndescription: Fill forms.\n---\nSee scripts/fill.sh.\n"
FRONTMATTER = {"name": "pdf", "description": "Fill forms."}


@pytest.mark.parametrize("library", ["sdk2", pytest.param("fastmcp", marks=pytest.mark.slow)])
def test_real_skills_in_the_tree_and_in_a_folder(rig, export, library):
    files = {"SKILL.md": SKILL.encode(), "scripts/fill.sh": b"#!/bin/sh\r\n", "a b.bin": bytes(range(256))}
    for name, data in files.items():
        (path := rig.home / "skills/pdf" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o755)
    views = "views: {reads: {resources: s}, calls: {allow: s/add}}"
    rig.serve({"s": sdk_entry(library, env={"SKILLS": str(rig.home / "skills")})}, views)
    assert {".instructions", ".skills"} < set(rig.ls("s")) and rig.read("s/.instructions") == "Add first.\n"
    assert "s/.instructions" in rig.read("s/add/help") and ".skills" not in rig.view("calls").ls("s")
    folder = export("--view", "reads")
    for name, data in files.items():
        path = ["s", ".skills", "pdf", *name.split("/")]
        assert rig.client().read(path) == folder.path.joinpath(*path).read_bytes() == data
        assert rig.client().stat(path)[1:3] == (0o400, len(data)) and not folder.path.joinpath(*path).stat().st_mode & 1
    assert folder.sh("cat s/.instructions") == "Add first.\n"
    with fails(errno.ENOENT):
        rig.view("calls").read("s/.skills/pdf/SKILL.md")


def skill(root, *more, text=SKILL, frontmatter=FRONTMATTER):
    digest = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
    uris = [f"{root}/SKILL.md", *more]
    files = [{"uri": uri, "digest": digest, "size": len(text)} for uri in uris]
    return {"uri": uris[0], "frontmatter": frontmatter, "resources": files}


def test_frontmatter_must_be_as_listed(rig):
    typed = "---\r\nm: {n: 1.5, a: yes, b: yes, day: 2026-01-31, l: [1, ~]}\r\nd: >\r\n  x\r\n---\r\n"
    cases = {
        "same": (typed, {"m": {"n": 1.5, "a": True, "b": "yes", "day": "2026-01-31", "l": [1, None]}, "d": "x"}),
        "more": (SKILL.replace("name:", "allowed-tools: Bash\nname:"), FRONTMATTER),
        "fewer": (SKILL, {**FRONTMATTER, "license": "MIT"}),
        "other": (SKILL, {**FRONTMATTER, "name": "doc"}),
        "twice": (SKILL.replace("name:", "name: doc\nname:"), FRONTMATTER),
        "unlisted": (SKILL, None),
        "unwritten": ("Text.", FRONTMATTER),
        "broken": ("---\na: [\n---\n", FRONTMATTER),
        "tagged": ("---\na: !!int '['\n---\n", {"a": 1}),
    }
    skills = [skill(f"skill://{name}", text=text, frontmatter=listed) for name, (text, listed) in cases.items()]
    resources = {f"skill://{name}/SKILL.md": [{"text": text}] for name, (text, _) in cases.items()}
    rig.serve({"m": rig.mock({"skills": skills, "resources": resources})})
    assert rig.read("m/.skills/same/SKILL.md") == typed
    for name in cases.keys() - {"same"}:
        with fails(errno.EIO, "frontmatter"):
            rig.read(f"m/.skills/{name}/SKILL.md")


def test_unsound_skills(rig, export):
    outside = ["skill://up/../x", "skill://up/%2E%2E/x", "skill://up//etc/x", "skill://up/a%2F..%2F..", "file:///x"]
    skills = [skill(f"skill://up{n}", uri.replace("up", f"up{n}")) for n, uri in enumerate(outside)]
    skills += [skill("skill://a/same"), skill("skill://b/same"), skill("skill://forged", text=SKILL.upper())]
    skills += [
        {"uri": "skill://made/SKILL.md", "resources": "dynamic"},
        skill("skill://both", "skill://both/SKILL.md/x"),
    ]
    resources = {each["uri"]: [{"text": SKILL}] for each in skills}
    rig.serve({"m": rig.mock({"skills": skills, "resources": resources})})
    same = ["skill:%2F%2Fa%2Fsame", "skill:%2F%2Fb%2Fsame"]
    assert rig.ls("m/.skills") == [".index", ".skipped", "forged", *same]
    assert len(rig.read("m/.skills/.skipped").splitlines()) == 7 and rig.journal("read") == []
    with fails(errno.EIO, "digest"):
        rig.read("m/.skills/forged/SKILL.md")
    rig.ls("m")
    exported = rig.spawn("export", str(rig.home / "out"))
    assert "left out m/.skills/forged" in exported.communicate()[1]
    assert sorted(each.name for each in (rig.home / "out/m/.skills").iterdir()) == same
    rig.run("umount", str(rig.home / "out"))


def test_instructions_reach_a_person_and_an_agent(rig):
    rig.serve({"e": {"command": program("mcp-server-everything")}, "m": rig.mock()})

    def bridge(*requests):
        lines = (json.dumps({"jsonrpc": "2.0", "id": 1, "method": it[0], "params": it[1]}) + "\n" for it in requests)
        with rig.spawn("bridge", stdin=-1) as process:
            for line in lines:
                print(line, file=process.stdin, flush=True)
                yield json.loads(process.stdout.readline())["result"]

    hello, listing = ("initialize", {}), ("tools/call", {"name": "list_tools"})
    first, listed, again = bridge(hello, listing, listing)
    text = rig.read("e/.instructions")
    assert "instructions" not in first and text[:200] in listed["content"][1]["text"] and len(again["content"]) == 1
    rig.run("stop")
    (first,) = bridge(hello)
    assert text[:200] in first["instructions"] and rig.status("e")["status"] == "disconnected"
    assert ".instructions" not in rig.ls("m") and "The server says" not in rig.run("ls", "e").stdout
    with Terminal(rig, [*MCPFS, "ls", "e"]) as terminal:
        terminal.expect(f"The server says:\r\n{text.splitlines()[0]}")


def test_a_url_is_shown_and_never_opened(rig):
    rig.env["BROWSER"] = f"touch {rig.home}/opened"
    rig.serve({"s": sdk_entry("sdk2", env={"URLS": "1"}, protocol="2025-11-25")})
    with Terminal(rig, [*MCPFS, "call", "s/connect"]) as terminal:
        terminal.expect("https://bank.example@xn--80ak6aa92e.test/a")
        terminal.expect("Its host is xn--80ak6aa92e.test; its letters may only look")
        terminal.expect("[y/n] ", "y\n")
        terminal.expect("accept")
    done = rig.run("call", "s/connect")
    assert done.stdout == "decline\n" and "wanted a person to open https://bank" in rig.read("s/.log")
    assert not (rig.home / "opened").exists()
