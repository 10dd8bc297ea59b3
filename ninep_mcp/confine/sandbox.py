"""The key confine of a server: a read-only system, an empty home and /tmp, its folders, and what its program needs."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence

from ninep_mcp.config import places
from ninep_mcp.confine import cover, kernel
from ninep_mcp.runtime.mount_table import is_within

# The parts of an installation, such as a venv, nvm's or ~/.local. Its other files may be the user's own.
_INSTALLED = ("bin", "lib", "lib64", "libexec", "shims", "version", "versions", "pyvenv.cfg")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_Env = Mapping[str, str]


def apply(read: list[str], write: list[str], command: Sequence[str], env: _Env, cwd: str, scratch: int) -> None:
    """scratch is a folder in memory, for what npx and uvx write to their caches."""
    home, runtime = places.home(), os.path.dirname(places.runtime_folder())
    private = home, runtime, f"/run/user/{os.getuid()}", "/tmp", "/var/tmp", "/dev/shm"
    own = sorted(set(map(os.path.realpath, private)))
    own = [folder for folder in own if os.path.isdir(folder) and folder != "/"]
    granted = dict.fromkeys(read, True) | dict.fromkeys(write, False)  # each with whether it is read-only
    needed = {path for path in _needs(command, env, cwd) if any(is_within(path, it) for it in (home, *own))}
    every = {*granted, *needed}
    needed = {path for path in needed if os.path.exists(path) and not any(is_within(path, it) for it in every - {path})}
    trees = [
        (place, kernel.clone(os.path.realpath(path, strict=True)), is_read_only)
        for path, is_read_only in (dict.fromkeys(needed, True) | granted).items()
        for place in {path, os.path.realpath(path)}
    ]
    program = os.path.basename(command[0])
    caches = {path: os.open(path, os.O_PATH) for path in _caches(program, env) if os.path.isdir(path)}
    settings = _without_tokens(f"{home}/.npmrc") if program in ("npx", "npm") else ""
    kernel.set_read_only("/")
    kernel.set_read_only("", scratch, is_on=False)
    for folder in own:
        os.makedirs(folder, exist_ok=True)
        kernel.mount("tmpfs", folder, "mode=1777")
    for folder in (home, env.get("TMPDIR", home)):
        os.makedirs(folder, exist_ok=True)
    if settings:
        with open(f"{home}/.npmrc", "w", errors="surrogateescape") as file:
            file.write(settings)
    for place, tree, is_read_only in sorted(trees):
        cover.make_mount_point(place, tree)
        kernel.attach(tree, os.path.realpath(place), read_only=is_read_only)
    for path, fd in caches.items():
        upper, work = (f"/proc/self/fd/{scratch}/{part}{fd}" for part in ("upper", "work"))
        for folder in (upper, work, path):
            os.makedirs(folder, exist_ok=True)
        kernel.mount("overlay", path, f"lowerdir=/proc/self/fd/{fd},upperdir={upper},workdir={work},userxattr")
    with contextlib.suppress(OSError):
        os.makedirs(cwd)


def _caches(program: str, env: _Env) -> list[str]:
    """Return the folders in which npx or uvx keeps packages. The server's changes to them are its own."""
    if program in ("npx", "npm"):
        return [env.get("npm_config_cache", f"{places.home()}/.npm")]
    cache = env.get("UV_CACHE_DIR", f"{os.path.dirname(places.cache_folder())}/uv")
    data = f"{os.path.dirname(places.xdg_folder('XDG_DATA_HOME', '.local/share'))}/uv"
    return [cache, f"{data}/python", f"{data}/tools"] if program in ("uvx", "uv") else []


def _needs(command: Sequence[str], env: _Env, cwd: str) -> Iterator[str]:
    """Give the program's installation, its interpreter's, and the files that its arguments name, such as a script."""
    is_uv = os.path.basename(command[0]) in ("uvx", "uv")
    yield from (env[name] for name in _CERTIFICATES if name in env)
    yield from [f"{os.path.dirname(places.xdg_config())}/uv/uv.toml"] * is_uv
    for name in (command[0], *["python3"] * is_uv):
        yield from _installation(os.path.join(cwd, name) if "/" in name else name, env)
    for file in filter(os.path.isfile, (os.path.normpath(os.path.join(cwd, word)) for word in command[1:])):
        yield re.sub(r"(?<=/node_modules)/.*", "", file)


def _installation(name: str, env: _Env, depth: int = 0) -> Iterator[str]:
    if depth > 16 or (found := shutil.which(name, path=env.get("PATH"))) is None:
        return
    folder = os.path.dirname(program := os.path.normpath(found))
    yield re.sub(r"(?<=/node_modules)/.*", "", program)
    if os.path.basename(folder) in ("bin", "shims"):
        yield from (f"{os.path.dirname(folder)}/{part}" for part in _INSTALLED)
    if os.path.islink(program):
        yield from _installation(os.path.join(os.path.realpath(folder), os.readlink(program)), env, depth + 1)
        return
    with contextlib.suppress(OSError), open(program, "rb") as file:
        # A venv's script names its Python on the second line, if the path is long.
        if line := re.match(rb"""#!(?:/bin/sh\n'''exec' ['"]?| ?(?:\S*/env +(?:-S +)?)?)([^\s'"]+)""", file.read(4096)):
            yield from _installation(os.fsdecode(line[1]), env, depth + 1)


def _without_tokens(npmrc: str) -> str:
    with contextlib.suppress(OSError), open(npmrc, errors="surrogateescape") as file:
        return "".join(line for line in file if not re.search(r"_auth|_password", line))
    return ""
