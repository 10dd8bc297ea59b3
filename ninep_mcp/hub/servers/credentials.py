"""Get the credentials that are not in the config: secrets from the keychain, and a login's access token.

The daemon holds no refresh token. Each view has its own Credentials, and a lock on the stored login keeps them in step.
"""

import errno
import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gevent.subprocess import PIPE, Popen

from ninep_mcp.config.records import Broken, KeychainEntry, Login, Program, Remote, Server
from ninep_mcp.errors import Error
from ninep_mcp.hub.servers.log import Log
from ninep_mcp.mcp.challenge import Challenge
from ninep_mcp.mcp.transport import process
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.processes import python_command
from ninep_mcp.runtime.waits import Deadline, Waiter

_NEVER = Deadline(None)
_PAUSE = 2.0  # after a renewal has failed
# Of the helper's errors, EPERM is the refusal of an authorization server, and the others are the keychain's.
_MEANINGS = {errno.EPERM: errno.EPERM, **dict.fromkeys((errno.EACCES, errno.ENOENT, errno.ENODEV), errno.EACCES)}


def fetch_secrets(stored: KeychainEntry, log: Log, waiter: Waiter, deadline: Deadline) -> Program | Remote:
    job = Job(lambda _: _run_helper("secrets", {"items": stored.items}))
    if not waiter.wait_until(job.done, deadline):
        raise Error(errno.EACCES, str(deadline.error("with no answer from the keychain; it may be locked")))
    server = stored.opened(job.result(waiter))
    waiter.check()
    log.learn(server.secrets)
    if isinstance(server.target, Broken):
        raise Error(errno.ENOTCONN, server.target.reason)
    assert not isinstance(server.target, KeychainEntry)
    return server.target


def login_command(server: str, scopes: tuple[str, ...]) -> str:
    return shlex.join(["mcpfs", "auth", server, *(f"--scope={scope}" for scope in scopes)])


class Credentials:
    def __init__(self, config: Callable[[], Server], target: Remote, log: Log) -> None:
        self.target = target
        self.is_refused = False  # whether only a login can help
        self.lacking: tuple[str, ...] = ()  # the scopes that the server has asked for
        self._config, self._log = config, log
        self._login = config().login if target.login else None
        self._renewal: Job[None] | None = None
        self._pause = Deadline(0)
        log.learn_token(self._login.access_token if self._login else "")

    @property
    def command(self) -> str:
        return login_command(self._config().name, self.lacking)

    @property
    def can_renew(self) -> bool:
        return self._login is not None and bool(self._login.renewal)

    def token(self, waiter: Waiter, refused: str = "", deadline: Deadline = _NEVER) -> str:
        """Return the access token, or "" with no login. Pass a refused token to renew it, but only if can_renew."""
        if self._login is None:
            return ""
        login = self._login
        if not login.is_needed and (login.access_token in ("", refused) or login.is_due):
            is_good = login.access_token not in ("", refused) and not login.has_expired
            renewal = self._renew(login)
            if not is_good:  # a token that has not yet expired is used meanwhile
                if not waiter.wait_until(renewal.done, deadline):
                    raise deadline.error("while the login was being renewed")
                renewal.result(waiter)
        if self._login.is_needed:
            self.is_refused = True
            why = self._login.refused or "its token has ended"
            raise Error(errno.EACCES, f"a new login is needed, as {why}; run: {self.command}")
        return self._login.access_token

    def advice(self, status: int, challenge: Challenge | None) -> str:
        """Return advice to append to the message about a 401 or 403. It is empty unless a login may help."""
        headers = [name.lower() for name in self.target.headers]
        if status == 403 and not (challenge and challenge.error == "insufficient_scope"):
            return ""
        if self._login is None and ("authorization" in headers or (headers and challenge is None)):
            return ""
        has = self._login.scope.split() if self._login else ()
        wanted = [scope for scope in (challenge.scopes if challenge else ()) if scope not in has]
        if status == 403 and not wanted:
            granted = self._login.granted.split() if self._login else ()
            denied = " ".join(scope for scope in (challenge.scopes if challenge else ()) if scope not in granted)
            return denied and f"; the login was not granted {denied}; to ask again, run: {self.command}"
        if status == 403 or self._login is not None:  # a first login finds the scopes by itself
            self.lacking = tuple(dict.fromkeys([*self.lacking, *wanted]))[-64:]
        self.is_refused = self.is_refused or status == 401
        return f"; run: {self.command}"

    def _renew(self, login: Login) -> Job[None]:
        """Return the renewal job. Only one runs at a time, however many callers wait."""
        last = self._renewal
        if last is None or (last.done.is_set and (last.error is None or not self._pause.left)):
            last = self._renewal = Job(partial(self._run_renewal, login))
        return last

    def _run_renewal(self, login: Login, waiter: Waiter) -> None:
        config, target = self._config(), self.target
        assert config.folder is not None
        descriptor = config.folder.reopen()
        try:
            request = {"folder": config.folder.path, "descriptor": descriptor, "server": config.name, "login": login.id}
            request |= {"url": target.url, "headers": target.headers, "network": target.network}
            self._login = Login(**_run_helper("renew", {**request, "spent": login.access_token}, [descriptor]))
            self._log.learn_token(self._login.access_token)
        except Error as error:
            self._pause = Deadline(_PAUSE)
            if error.errno == errno.EPERM:
                self.is_refused = True
                raise Error(errno.EACCES, f"cannot renew the login: {error}; run: {self.command}") from None
            raise Error(error.errno, f"cannot renew the login: {error}") from None
        finally:
            os.close(descriptor)


def _run_helper(task: str, request: Mapping[str, object], descriptors: Sequence[int] = ()) -> dict[str, Any]:
    """Run a task of login/helper.py in a separate process, which may block and, if it must, outlive the daemon.

    The wait cannot be interrupted, so use a Job. Each task limits its own time.
    """
    command = python_command("ninep_mcp.login.helper", task)
    try:
        child = Popen(command, stdin=PIPE, stdout=PIPE, pass_fds=descriptors, start_new_session=True)
    except OSError as error:
        raise Error(errno.ENOTCONN, f"cannot start the process that gets the credentials: {error.strerror}") from None
    process.spare(child)
    said = child.communicate(json.dumps(request).encode())[0]
    if not said.endswith(b"\n"):
        raise Error(errno.ENOTCONN, "the process that gets the credentials failed; see the daemon's log")
    answer = json.loads(said)
    if "error" in answer:
        raise Error(_MEANINGS.get(answer["error"]["errno"], errno.ENOTCONN), answer["error"]["message"])
    return dict(answer["result"])
