"""The question in tmux, with the real Codex and Claude Code and a scripted model."""

import sys

import pytest
from panes import Pane
from rig import SERVERS, program
from servers import model

pytestmark = pytest.mark.slow
READY = "[y, a, or n and a reason]"


@pytest.fixture
def pane(user):
    for each in ("codex", "claude", "bwrap", "socat"):
        program(each)
    work, mock = str(user.home / "work"), {"command": sys.executable, "args": ["-S", str(SERVERS / "mock.py")]}
    user.env |= model.CLAUDE_VARIABLES
    user.write(".config/mcpfs/servers.json", {"m": mock})
    user.write(".codex/config.toml", f'{model.CODEX_CONFIG}projects."{work}".trust_level = "trusted"')
    seen = {"hasCompletedOnboarding": True, "theme": "dark", "customApiKeyResponses": {"approved": ["none"]}}
    user.write(".claude.json", seen | {"projects": {work: {"hasTrustDialogAccepted": True}}})
    yield (pane := Pane(user))
    pane.close()


@pytest.mark.parametrize(
    ("command", "alternate"),
    [
        ("mcpfs agent codex -c tui.alternate_screen=always", "1"),
        ("mcpfs agent codex --no-alt-screen", "0"),
        ("CLAUDE_CODE_NO_FLICKER=1 mcpfs agent claude --permission-mode default", "1"),
        ("CLAUDE_CODE_NO_FLICKER=0 mcpfs agent claude --permission-mode default", "0"),
    ],
)
def test_its_screen_comes_back(pane, command, alternate):
    turns = pane.user.write("turns", ["m.echo text=first", "m.echo text=second"])
    pane.type(f"python {SERVERS}/model.py {turns} ~/requests sleep 300 & stty -g >before; clear\r")
    pane.type(f"{command} 'do the errand'\r")
    print(pane.expect(READY))
    assert "errand" not in pane.screen()
    pane.type("y\r")
    pane.expect('text: "second"')
    print(pane.expect(READY, "n not today\r"))
    print(screen := pane.expect("refused by the owner: not today"))
    screen = pane.expect("do the errand", "a draft")
    assert READY not in screen and pane.state("alternate_on") == [alternate]
    print(pane.expect("a draft", "\x1a"))
    print(pane.expect("Stopped", 'stty -g | cmp - before && echo "sane $?"\r'))
    pane.expect("sane 0", "clear; fg\r")
    print(pane.expect("a draft"))
    pane.tmux("resize-window", "-x", "60", "-y", "30")
    pane.type(" goes on")
    print(pane.expect("a draft goes on"))
