"""mcpfs call: make one call, print its reply, and exit with its outcome. It is a superset of a tool's run script."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator
from functools import partial

from ninep_mcp.cli import output, usage
from ninep_mcp.cli.usage import GLOBAL_OPTIONS, ONE_OFF, OWN_SERVER, REACH, Options, count, parse, target_of
from ninep_mcp.clientlib import paths
from ninep_mcp.clientlib.call import Call, Cancelled, Reply, failure, repeating
from ninep_mcp.clientlib.target import Target
from ninep_mcp.errors import DONE, NEVER_SENT, UNKNOWN, Error, UsageError, from_os
from ninep_mcp.formats.terminal import escape_controls
from ninep_mcp.ninep.client import Client
from ninep_mcp.runtime.processes import in_thread, on_endings
from ninep_mcp.schema import argv

_CALL = """Usage: mcpfs call [options] SERVER/TOOL [ARG...]

Call a tool, or SERVER/.prompts/NAME, and print its result. An ARG is key=value or --key value, typed by the tool's
schema; key@=FILE; one JSON object; or - for one on standard input. After SERVER/TOOL, --help describes the tool.
At a terminal it shows progress, and asks you the server's questions.

Exit status: 0 done, 1 the tool failed, 2 bad arguments, 3 never sent (safe to retry), 4 outcome unknown,
5 refused by a rule or by the owner.

Options:
  --json            print the whole MCP result, on one line
  --raw             add no newline to the result
  --save DIR        keep the result's images and other attachments in DIR
  --timeout TIME    such as 10m, for this call
  --retry N         try up to N more times, if it was never sent and the cause may pass
  --trace           show its messages on standard error, with secrets masked
  --background      print the call's directory, and return
  --batch           call for each line of input, a JSON object; print a line of JSON for each, in order
  -P N              with --batch, so many at once
"""
_TAKE_VALUES = (*GLOBAL_OPTIONS, "--save", "--timeout", "--retry", "-P", "--stdio", "--url")
_FOR_ONE_RESULT = "--trace", "--save", "--raw"
_CLASHES = {"--batch": ("--background", *_FOR_ONE_RESULT), "--background": (*_FOR_ONE_RESULT, "--stdio", "--url")}
_MAX_RETRIES, _MAX_PARALLEL = 1000, 256


def call_(words: list[str]) -> int:
    ours = 0  # the words after SERVER/TOOL are the tool's
    while ours < len(words) and words[ours].startswith("-"):
        ours += 2 if words[ours] in _TAKE_VALUES else 1
    options = _plain(words[: ours + 1]) or parse("call", _CALL + ONE_OFF + REACH, words[: ours + 1])
    rest, retries = words[ours + 1 :], count(options, "--retry", 0, _MAX_RETRIES)
    for name, others in _CLASHES.items():
        if options.get(name) and (other := next(filter(options.get, others), None)):
            raise UsageError(f"{name} does not go with {other}")
    if (options.get("-P") and not options.get("--batch")) or (options.get("--batch") and rest):
        raise UsageError("-P goes with --batch, which takes its arguments from standard input")
    if "--help" in rest:
        options["--background"] = False
    on_endings(_cancel, unless_ignored=True)
    return _batch(options, retries) if options.get("--batch") else _single(options, rest, retries)


def _cancel(*about: object) -> None:
    raise Cancelled


def _pause(seconds: float) -> None:
    try:
        output.complain(f"trying again in {seconds:g} s")
        time.sleep(seconds)
    except Cancelled:
        sys.exit(NEVER_SENT)


def _target(options: Options) -> Target:
    """First start any server that is this command's own, and put its name in the tool's path."""
    if usage.has_own_server(options):
        options["SERVER/TOOL"] = f"{OWN_SERVER}/{options['SERVER/TOOL'].removeprefix(f'{OWN_SERVER}/')}"
        return usage.start_own_server(options)
    try:
        (target := target_of(options)).require_config()
    except Error as error:
        raise UsageError(error.message) from None
    return target


def _batch(options: Options, retries: int) -> int:
    from ninep_mcp.clientlib import batch, pool

    parallel, target = count(options, "-P", 1, _MAX_PARALLEL), _target(options)
    with target.connect(output.complain) as client:
        try:
            tool = paths.unsent_call(client, options["SERVER/TOOL"]).tool
        except UsageError:
            raise
        except Error:  # its server is down, and each line will say so
            tool = paths.split(options["SERVER/TOOL"])
    attempt = partial(pool.Pool(target.connect).call, tool, timeout=options["--timeout"])
    return batch.run(attempt, parallel, retries, output.emit, output.complain)


def _single(options: Options, words: list[str], retries: int) -> int:
    """Make the call, and report on each attempt. Files that its words name are read only for the first."""
    target: Target | None = None
    save: str | None = None
    framed = b""

    def attempt() -> Reply:
        nonlocal target, save, framed
        call = None
        try:
            target = target or _target(options)
            client = target.connect(output.complain)
            call = paths.unsent_call(client, options["SERVER/TOOL"], in_background=bool(options.get("--background")))
            if not framed:
                save = _prepare(options.get("--save") or _take_save(client, call.tool, words))
                ours = ["--json"] * 2 if options.get("--json") else []  # twice, it cannot be taken for the tool's own
                framed = usage.frame([*ours, *words])
            with call:
                if options.get("--timeout") is not None:
                    call.set_timeout(options["--timeout"])
                with _tracing(call) if options.get("--trace") else contextlib.nullcontext():
                    reply = _run(call, framed, in_background=bool(options.get("--background")))
                return _report(reply, save, is_raw=bool(options.get("--raw")))
        except (Error, Cancelled) as fault:
            if isinstance(fault, Cancelled) and call is not None and call.may_have_run:
                raise
            reply = failure(fault, call)
            output.complain(str(reply.error))
            is_unreached = call is None and isinstance(fault, Error) and fault.errno != errno.EINVAL
            return reply._replace(status=NEVER_SENT) if is_unreached else reply

    return repeating(attempt, retries, _pause).status


def _plain(words: list[str]) -> Options | None:
    """Parse the usual options, or return None. Loading the real parser takes longer than the call."""
    options: Options = {}
    rest = words[::-1]
    while len(rest) > 1 and rest[-1] in ("--json", *_TAKE_VALUES) and rest[-1] not in options:
        name = rest.pop()
        options[name] = name == "--json" or rest.pop()
    is_whole = len(rest) == 1 and not any(str(word).startswith("-") for word in (*rest, *options.values()))
    return {**options, "SERVER/TOOL": rest[0]} if is_whole else None


def _take_save(client: Client, tool: list[str], words: list[str]) -> str | None:
    """Take --save out of the tool's words, unless the tool has an argument of that name."""
    alone = argv.stand_alone(words)
    at = next((at for at, word in enumerate(words) if word.partition("=")[0] == "--save" and alone[at]), None)
    if at is None or "save" in paths.argument_names(client, tool):
        return None
    _, equals, folder = words.pop(at).partition("=")
    if not equals and at == len(words):
        raise UsageError("--save needs a folder")
    return folder if equals else words.pop(at)


def _prepare(folder: str | None) -> str | None:
    """Make the folder for attachments. It is done before the call, so that a failure costs no result."""
    try:
        if folder is not None:
            os.makedirs(folder, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise UsageError(f"cannot save in {folder}: {error.strerror}") from None
    return folder


@contextlib.contextmanager
def _tracing(call: Call) -> Iterator[None]:
    def show() -> None:
        with contextlib.suppress(Error):
            for line in trace.lines():
                print(escape_controls(line.decode(errors="replace")), file=sys.stderr)

    path = call.reserve()  # first, so that the other connection is to the daemon that will run it
    trace = call.client.another_connection().open([*path, "trace"])
    thread = in_thread(show)
    yield
    thread.join()


def _run(call: Call, words: bytes, *, in_background: bool) -> Reply:
    if in_background:  # its directory is the output, unless it has been refused at once
        return call.start(words) or Reply(DONE, None, [os.fsencode("/".join(call.path)) + b"\n"])
    if not (sys.stderr.isatty() and sys.stdout.isatty()):
        return call.run("argv", words, partial(call.tell_if_waiting, output.complain))
    from ninep_mcp.cli import interactive

    return call.run("argv", words, partial(interactive.follow, call), takes_questions=sys.stdin.isatty())


def _report(reply: Reply, save: str | None, *, is_raw: bool) -> Reply:
    if reply.error is not None:
        print("mcpfs:", escape_controls(reply.error.message.strip()), file=sys.stderr)  # it may have several lines
    try:
        if save is not None:
            _save(reply, save)
        output.emit(_raw(reply) if is_raw else reply.output)
    except BrokenPipeError:
        raise
    except OSError as error:
        output.complain(str(from_os(error, "the call has ended, but its result cannot be written")))
        os._exit(reply.status or UNKNOWN)
    return reply


def _raw(reply: Reply) -> list[bytes]:
    """Return the output less its last newline, unless the server's own text ends in that."""
    from ninep_mcp.formats import plain_json

    text, whole = b"".join(reply.output), b"".join(reply.json)
    try:
        result = plain_json.loads(whole)
        last = (result.get("content") or [result["messages"][-1]["content"]])[-1]
        is_own = text != whole and last.get("resource", last)["text"].endswith("\n")
    except (ValueError, LookupError, TypeError, AttributeError):
        is_own = False
    return [text if is_own else text.removesuffix(b"\n")]


def _save(reply: Reply, folder: str) -> None:
    """Copy the attachments of a call into a folder, never over a file that is there."""
    for name, content in reply.attachments.items():
        stem, dot, extension = name.partition(".")
        copy = 1
        while os.path.lexists(path := os.path.join(folder, f"{stem}{f'-{copy}' * (copy > 1)}{dot}{extension}")):
            copy += 1
        with open(path, "xb") as file:
            file.writelines(content)
        output.complain(f"saved {path}")
