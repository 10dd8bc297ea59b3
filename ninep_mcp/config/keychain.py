"""The system's keychain: the macOS Keychain, or else the Secret Service. No other backend of keyring's is used, as
some keep secrets in a plain file.

Each function may block on a prompt, and ends that by SIGALRM. So it is for a main thread, and never the daemon's.
"""

import contextlib
import errno
import math
import os
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ninep_mcp.config import places
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error, rewording

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

SERVICE = "mcpfs"
PATIENCE = 30


class _Late(BaseException):
    pass


def new_item(server: str, key: str) -> str:
    """A name that no other config folder, and no earlier value, has."""
    return f"{server[:200]!a} {key[:200]} {os.urandom(6).hex()}".replace("'", "")


def get(item: str) -> str:
    with _opened() as keychain:
        value = keychain.get_password(SERVICE, item)
    if value is None:
        raise Error(errno.ENOENT, "the keychain no longer has the secret")
    return value


def put(item: str, value: str) -> None:
    with _opened() as keychain:
        keychain.set_password(SERVICE, item, value)


def remove(item: str) -> None:
    with _opened() as keychain:
        if keychain.get_password(SERVICE, item) is not None:
            keychain.delete_password(SERVICE, item)


@contextlib.contextmanager
def _opened() -> Iterator["KeyringBackend"]:
    with rewording(ImportError, errno.ENODEV, "the keychain needs the package keyring, which the extra 'keyring' has"):
        from keyring.backends import SecretService, macOS
        from keyring.errors import KeyringLocked

    def give_up(*arguments: object) -> None:
        raise _Late

    before = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    try:
        backend: type[KeyringBackend] = macOS.Keyring if sys.platform == "darwin" else SecretService.Keyring
        # One of our processes at a time: gnome-keyring can fail a client that arrives together with another.
        with contextlib.ExitStack() as turn:
            with contextlib.suppress(Error, OSError):  # with no lock, it still works nearly always
                cache = turn.enter_context(contextlib.closing(Folder(places.cache_folder())))
                turn.enter_context(cache.editing("keychain.lock", patience=math.inf))  # the alarm ends the wait
            backend.priority  # noqa: B018 (it raises if there is no such service)
            yield backend()
    except _Late:
        raise Error(errno.EACCES, f"the keychain did not answer in {PATIENCE} s; it may be locked") from None
    except KeyringLocked:
        raise Error(errno.EACCES, "the keychain is locked; unlock it, and try again") from None
    except Exception as error:  # D-Bus has many of its own
        raise Error(errno.ENODEV, f"there is no keychain to use: {error or type(error).__name__}") from None
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
