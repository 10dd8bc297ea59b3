"""The question under mcpfs agent, in tmux. A shell script stands in for the agent, and may misbehave."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from panes import Pane
from rig import MCPFS, SERVERS, eventually
from ruled import serve
from terminal import Terminal

pytestmark = pytest.mark.long

READY, MID_LINE = "[y, a, or n and a reason]", "Keys are dropped until you press Enter."
# It notes its keys, and runs each line of a FIFO.
AGENT = """#!/bin/bash
stty raw -echo opost; cat </dev/tty >>keys & exec 3<>orders; echo ready
while :; do read -r -u 3 line && eval "$line"; done
"""
MODES = "alternate_on cursor_flag cursor_x cursor_y wrap_flag mouse_any_flag scroll_region_upper scroll_region_lower"


@pytest.fixture
def pane(user):
    mock = {"command": sys.executable, "args": ["-S", str(SERVERS / "mock.py")]}
    user.write(".config/mcpfs/servers.json", {"m": mock})
    user.write("bin/claude", AGENT).chmod(0o755)
    user.env["PATH"] = f"{user.home}/bin:{user.env['PATH']}"
    os.mkfifo(user.home / "work/orders")
    yield (pane := Pane(user))
    pane.close()


def start(pane, options=""):
    pane.type(f"stty -g >before; mcpfs agent {options} claude\r")
    pane.expect("ready")


def order(pane, line):
    pane.user.write("work/orders", f"{line}\n")


def call(pane, text="hi", then=":"):
    order(pane, f": >results; (m.echo text={text} >>results 2>&1; echo status $? >>results) & {then}")


def written(pane, name, wanted):
    return eventually(lambda: wanted in (text := (pane.user.home / "work" / name).read_bytes().decode()) and text)


def owner(pane, *words):
    return subprocess.run(["mcpfs", *words], env=pane.user.env, capture_output=True, text=True, check=True).stdout


def waiting(pane):
    return [it["id"] for it in json.loads(owner(pane, "approve", "--json"))]


def has_sane_shell(pane, status):
    pane.until(lambda screen: screen.endswith("$"))
    pane.type('s=$?; clear; stty -g | cmp - before && echo "sane $s"\r')
    return pane.expect(f"sane {status}")


def test_each_answer_and_the_screen_comes_back(pane):
    start(pane)
    order(pane, r"printf '\e[3;20r\e[?1003h\e[?7l\e[?25l\e[9;5H\e[1;31mred\e[8m\e[3'")
    pane.expect("red")
    before = pane.screen("-e"), pane.state(*MODES.split())
    call(pane, r"$'one\ntwo'")
    screen = pane.expect(READY)
    assert "m/echo in the view agent" in screen and "\n  text:\n    | one\n    | two\n" in screen
    assert "red" not in screen.split() and "\x1b[8m" not in pane.screen("-e")
    assert pane.state("mouse_any_flag", "scroll_region_upper", "cursor_flag") == ["0", "0", "1"]
    pane.type("n not now\r")
    written(pane, "results", "refused by the owner: not now\nstatus 5")
    assert (pane.screen("-e"), pane.state(*MODES.split())) == before
    order(pane, "printf 2mgreen")
    pane.expect("redgreen")
    for answer in ("y\r", "a\r", ""):
        call(pane)
        if answer:
            pane.expect(READY, answer)
        written(pane, "results", "status 0")
        pane.user.write("work/results", "")
    order(pane, "kill %1; exit 7")
    assert has_sane_shell(pane, 7) and not (pane.user.home / "work/keys").read_text()


def test_the_agents_output_and_keys_for_the_agent_do_not_answer(pane):
    start(pane)
    pane.type("see you toda")
    written(pane, "keys", "toda")
    call(pane, then=r"printf '\e[6n\e[c\e(0\e[?2026h\ePq'; head -c 2000 /dev/zero | tr '\0' y")
    pane.expect(MID_LINE, "y\r")
    for late in ("\x1b[?1;2$y\r", "\x1b]l\x07y\r", "\x1b[200~y\r\x1b[201~", "\ry\r"):
        pane.expect(READY, late)
        pane.expect("That input was dropped.")
    pane.expect(READY, "\x1b[?1;2$")
    pane.expect(MID_LINE, "y\r")
    pane.expect(READY)
    (name,) = waiting(pane)
    owner(pane, "deny", name)
    assert READY not in pane.expect("ready")
    assert "y\r" not in written(pane, "keys", "R") and written(pane, "results", "status 5")


def test_the_agent_cannot_reach_the_terminal_or_tmux(pane):
    (device,) = pane.state("pane_tty")
    pane.type(f"exec 7<>{device}\r")
    start(pane)
    tries = f"ls {device}", "tmux send-keys y", "ls /dev/pts/[0-9]*", "echo x >&7", "echo x >/proc/$OUTER/fd/0"
    order(pane, f"OUTER={pane.state('pane_pid')[0]}")
    order(pane, "".join(f"({it}) 2>/dev/null >&2 && echo '{it}'; " for it in tries).join(["{ ", "echo end; } >tried"]))
    order(pane, "python -c 'import os; os.openpty()' && echo has its own")
    pane.expect("has its own")
    assert written(pane, "tried", "end") == "end\n"


def test_resizing_a_flood_and_the_alternate_screen(pane):
    start(pane)
    order(pane, r"""printf '\e[?1049h'; draw() { [ "$1" = "$old" ] || printf '\e[2J\e[Hdrawn %s.' "$1"; old=$1; }""")
    order(pane, """while sleep 0.1; do draw "$(stty size)"; done </dev/tty &""")
    pane.expect("drawn 24 80.")
    call(pane, "x" * 100)
    pane.expect(READY, "\x03")
    written(pane, "keys", "\x03")
    pane.expect(READY)
    pane.tmux("resize-window", "-x", "60", "-y", "20")
    pane.expect(f'\n    + {"x" * 49}"\n')
    order(pane, "touch begun; head -c 1000000 /dev/zero; touch flooded")
    eventually((pane.user.home / "work/begun").exists)
    pane.expect(READY)
    assert not (pane.user.home / "work/flooded").exists()
    pane.type("y\r")
    pane.expect("drawn 20 60.")
    eventually((pane.user.home / "work/flooded").exists)
    call(pane)
    pane.expect(READY, "n\r")
    pane.expect("drawn 20 60.")


def test_a_stop_and_a_crash_of_the_daemon_and_of_the_agent(pane):
    start(pane)
    order(pane, "stty isig; echo stoppable")
    pane.expect("stoppable", "\x1a")
    assert has_sane_shell(pane, 148)
    pane.type("fg\r")
    order(pane, r"printf '\e[?1049h\e[?1003h\e[?25lagain'")
    call(pane)
    pane.expect(READY)
    os.kill(int((pane.user.home / ".config/mcpfs/.daemon").read_text().split()[0]), signal.SIGKILL)
    pane.until(lambda screen: READY not in screen)
    written(pane, "results", "status")
    order(pane, "until m.peek; do sleep 0.5; done")
    call(pane)
    pane.expect(READY)
    order(pane, "kill -9 %1 $$")
    assert has_sane_shell(pane, 137)
    assert pane.state("alternate_on", "mouse_any_flag", "cursor_flag") == ["0", "0", "1"]


def test_only_its_own_calls_and_only_in_the_foreground_of_a_terminal(pane):
    pane.type("mcpfs exec --view agent -- m.echo text=other >/dev/null 2>&1 &\r")
    start(pane, "--unconfined")
    eventually(lambda: waiting(pane))
    call(pane, "own")
    assert 'text: "own"' in pane.expect(READY)
    order(pane, "kill %1; kill -INT $$")
    assert has_sane_shell(pane, 130)
    pane.user.write("bin/claude", "#!/bin/sh\ntty </dev/stderr")
    pane.type("mcpfs agent claude | cat; mcpfs agent claude & wait $!; echo ended $?\r")
    assert pane.expect("ended 0").count(pane.state("pane_tty")[0]) == 2


def test_a_terminal_that_is_behind_cannot_answer_and_signals_pass(rig):
    serve(rig, {"approve": True})
    (agent := rig.home / "claude").write_text(
        "#!/bin/sh\nstty raw -echo; trap 'exit 9' TERM; m.do & cat </dev/tty & wait; wait"
    )
    agent.chmod(0o755)
    rig.env["PATH"] = f"{rig.home}:{rig.env['PATH']}"
    with Terminal(rig, [*MCPFS, "agent", "--view", "v", "--unconfined", "claude"]) as terminal:
        terminal.expect("A call waits", "\x1b[1;1R" * 16)
        time.sleep(1.5)
        reports = "".join(f"\x1b[1;{it}R" for it in re.findall(r"1;(\d)H\x1b\[6n", terminal.shown))
        terminal.expect("", f"y\r{reports}")
        terminal.expect(READY, "n\r")
        terminal.expect("Ry")
        terminal.process.terminate()
        assert terminal.process.wait() == 9
    assert rig.called() == []
