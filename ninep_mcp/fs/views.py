"""The owner's .views: look at a view, accept its changed tools, try a call on it, or make one that is temporary."""

import errno
from collections.abc import Callable, Iterable, Mapping

from ninep_mcp.config import views
from ninep_mcp.config.jsonc import Document
from ninep_mcp.config.records import AGENT, OWNER, ViewConfig
from ninep_mcp.errors import DONE, Error, Refusal, status_if_unsent, suggestion
from ninep_mcp.formats import jsontext, names
from ninep_mcp.fs import feed
from ninep_mcp.fs.call_input import Answer, parse_words
from ninep_mcp.fs.files import READ, READ_WRITE, Active, Content, Control, Directory, Maker, Snapshot
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.keys import PROMPTS, TOOLS, Key
from ninep_mcp.hub.reports import review
from ninep_mcp.hub.search import index
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle, Node
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter

# Adds a view, and returns the function that removes it.
AddView = Callable[[str, ViewConfig], Callable[[], None]]


class ViewsDirectory(Directory):
    def __init__(self, parent: Directory, name: str, add: AddView, add_agent: Callable[[], None]) -> None:
        super().__init__(parent, name)
        self._add, self._add_agent = add, add_agent

    def find(self, name: str, waiter: Waiter) -> Node | None:
        if name == AGENT and name not in self.hub.views:
            self._add_agent()
        return _ViewDirectory(self, name) if name in self.hub.views and name != OWNER else None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        return [_ViewDirectory(self, name) for name in self.hub.views if name != OWNER]

    def _problems(self, reading: bool, writing: bool) -> Handle:
        every = list(self.hub.views.values())
        found = [{"view": view.name, "problem": each} for view in every for each in review.problems(self.hub, view)]
        return Snapshot(jsontext.pretty(jsontext.dumps(found)))

    table: Mapping[str, Maker] = {
        ".problems": lambda self, name: Active(self, name, READ, self._problems),
        ".new": lambda self, name: Active(self, name, READ_WRITE, lambda *_: _TemporaryView(self._add, self.hub)),
    }


class _ViewDirectory(Directory):
    def _subject(self) -> View:
        if self.name not in self.hub.views:
            raise Error(errno.ENOENT)
        return self.hub.views[self.name]

    def find(self, name: str, waiter: Waiter) -> Node | None:
        """Give SHORTNAME.log and SHORTNAME.follow, for the view's own process of each server. They are not listed."""
        short, _, kind = name.rpartition(".")
        backends = {names.escape(names.short_name(each)): it for each, it in self._subject().backends.items()}
        if short in backends and kind == "log":
            return Content(self, name, lambda _: backends[short].log.text())
        if short in backends and kind == "follow":
            return Active(self, name, READ, lambda *_: feed.log(self.view, backends[short]))
        return None

    def _report(self, written: bytes, waiter: Waiter) -> object:
        for kind in (TOOLS, PROMPTS):
            index.ask_unseen(self._subject(), waiter, kind)
        return review.report(self.hub, self._subject())

    def _warnings(self, waiter: Waiter) -> bytes:
        return jsontext.utf8("".join(f"{each}\n" for each in review.unmatched_denies(self.hub, self._subject())))

    def _command(self, word: str, rest: str, waiter: Waiter) -> None:
        view = self._subject()
        if word == "accept":
            review.accept(view, rest)
        elif word != "restart":
            raise Error(errno.EINVAL, "it takes accept, perhaps with the digest of a report; or restart and a server")
        elif rest in view.backends:
            view.backend(rest).restart(waiter)
        else:
            raise Error(errno.ENOENT, f"the view has no server {rest[:300]}{suggestion(rest, view.backends)}")

    def _try(self, written: bytes, waiter: Waiter) -> object:
        """Decide a call as the view would, and make none. written is a line with the tool's path, and then words."""
        view, (path, _, words) = self._subject(), written.partition(b"\n")
        try:
            key = _find(view, path.decode(errors="replace"), waiter)
            arguments = parse_words(words, view.entry(key, waiter)).arguments or b"{}"
            rules = view.rules_for(key)
            view.check_arguments(len(arguments))
            decision = view.decide(key, arguments, waiter)
            view.rates.check(rules)
        except Refusal as refusal:
            return {"decision": refusal.message, "exit": refusal.status, "rules": [refusal.notes["rule"]]}
        except Error as error:
            return {"decision": error.message, "exit": status_if_unsent(error), "rules": []}
        said = "needs approval" if decision.place else "allowed"
        said = f"allowed by the standing approval {decision.standing.id}" if decision.standing else said
        places = list(dict.fromkeys(filter(None, [*(rule.place for rule in rules), decision.place])))
        return {"decision": said, "exit": DONE, "rules": places, "arguments": jsontext.Raw(decision.arguments)}

    def _answering(self, name: str, perm: int, answer: Callable[[bytes, Waiter], object]) -> Node:
        def as_json(written: bytes, waiter: Waiter) -> bytes:
            return jsontext.pretty(jsontext.dumps(answer(written, waiter)))

        return Active(self, name, perm, lambda reading, writing: Answer(self.view, as_json))

    table: Mapping[str, Maker] = {
        "report": lambda self, name: self._answering(name, READ, self._report),
        "warnings": lambda self, name: Content(self, name, self._warnings),
        "try": lambda self, name: self._answering(name, READ_WRITE, self._try),
        "ctl": lambda self, name: Control(self, name, "accept [DIGEST]\nrestart SERVER\n", self._command),
    }


def _find(view: View, path: str, waiter: Waiter) -> Key:
    known: dict[str, Key] = {}
    for server in view.backends:
        if path.startswith((f"{server}/", "/".join(names.server_path(server)) + "/")):
            kind = PROMPTS if "/.prompts/" in path else TOOLS
            keys = (Key(server, name, kind) for name in paced(view.catalogue(server, kind, waiter).entries))
            known |= {name: key for key in keys for name in (f"{server}/{key.name}", key.path)}
    if path not in known:
        raise Error(errno.ENOENT, f"the view has no tool {path[:300]}{suggestion(path, known)}")
    return known[path]


class _TemporaryView(Snapshot):
    """Takes a name and what to allow, or a view to copy if that depends on the folder. It lasts until the close."""

    def __init__(self, add: AddView, hub: Hub) -> None:
        super().__init__(b"")
        self._add, self._hub = add, hub
        self._is_made = False

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if self._is_made:
            raise Error(errno.EINVAL, "an open of .new makes one view")
        name, config = views.temporary(Document(data.decode(errors="replace"), ".new").root, self._hub.owner.limits)
        original = self._hub.views.get(config.copy_of)
        if not config.copy_of or (original and not original.is_owner and original.uses_job_folder()):
            self._on_close, self._is_made = self._add(name, config), True
