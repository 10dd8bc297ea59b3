"""Usage: mcpfs [--config PATH] [--view NAME] COMMAND [ARG...]

Servers  add NAME -- COMMAND...   add one; or --url URL      remove NAME, list
         import [FILE]            add an editor's            auth NAME: log in
Tools    search WORD...           find one                   tools: list them
         call SERVER/TOOL [ARG]   call it                    sql [QUERY]
         ls, read, write PATH     the tree, with no mount    demo: see it work
         bridge                   be one MCP server that reaches all the others
Folders  mount DIR, umount DIR    the tree as a file system  relay SOCKET
         export DIR               a plain folder for a sandbox; needs no root
         exec --allow GLOB -- CMD run a sandbox with those tools on its PATH
         agent codex|claude       the same, with that agent set up to use them
Rules    view [NAME]              what a view allows         token VIEW
         approve [ID], deny ID    decide a call that waits   audit: past calls
Faults   doctor                   find them, with cures      logs [-f] SERVER
         calls                    what is running            cancel NUMBER
Daemon   status, serve, stop      restart [SERVER]           completion bash|zsh

mcpfs serves MCP servers as a 9P file tree. PATH is a config folder, or a
project's file such as .mcp.json. mcpfs COMMAND --help says more; so does
mcpfs(1).
"""

import gc
import os
import signal
import sys

from ninep_mcp import __version__
from ninep_mcp.cli import output
from ninep_mcp.cli.usage import GLOBAL_OPTIONS
from ninep_mcp.errors import Error, UsageError, suggestion
from ninep_mcp.mount import privilege
from ninep_mcp.runtime.processes import die_by

# Each command's module. A command is the function of its name, with a trailing underscore.
_ALONE = ("agent", "audit", "auth", "bridge", "call", "demo", "relay", "serve", "sql", "token", "view")
_SHARED = {
    "approve": ("approve", "deny"),
    "control": ("calls", "cancel", "doctor", "logs", "restart", "status", "stop"),
    "edit": ("add", "import", "list", "remove"),
    "export": ("exec", "export"),
    "files": ("ls", "read", "write"),
    "mount": ("mount", "umount"),
    "tools": ("complete", "completion", "search", "tools"),
}
COMMANDS = {name: name for name in _ALONE} | {name: module for module, names in _SHARED.items() for name in names}


def main() -> None:
    _mend_streams()
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
    except Error as error:
        output.complain(error.message)
        status = 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        die_by(signal.SIGPIPE)
    except KeyboardInterrupt:
        die_by(signal.SIGINT)
    except OSError as error:
        output.complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        os._exit(1)  # what could not be written must not be tried again at exit
    gc.freeze()  # or Python would spend a tenth of a short command's time looking for garbage as it exits
    sys.exit(status)


def _run(words: list[str]) -> int:
    options: list[str] = []
    while words and words[0].partition("=")[0] in GLOBAL_OPTIONS:
        count = 1 if "=" in words[0] else 2
        options, words = options + words[:count], words[count:]
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    if words == ["--version"]:
        print(f"mcpfs {__version__}")
        return 0
    if not words or words[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    command = words[0]
    if command not in COMMANDS:
        raise UsageError(f"there is no command {command}{suggestion(command, list(COMMANDS)) or '; try mcpfs --help'}")
    privilege.become_invoking_user(keep_root=COMMANDS[command] == "mount")
    function = getattr(__import__(f"ninep_mcp.cli.{COMMANDS[command]}", fromlist=["*"]), f"{command}_")
    return function([*options, *words[1:]]) or 0


def _mend_streams() -> None:
    """Open /dev/null for a closed stream, so that no socket takes its number, and let any text be printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")
