"""Say what a confined process must not reach."""

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ninep_mcp.config import places, registry
from ninep_mcp.runtime import mount_table


class Hidden(NamedTuple):
    mounts: list[str]  # of our tree; these are never looked at, as that may block
    paths: list[str]  # a folder is empty, and a file cannot be opened
    projects: list[str]  # the files that stand for servers.json; they cannot be changed


def hidden(config: str, known: int) -> Hidden:
    """Return what to hide, whether or not it exists. config is the folder in use, and known the open registry."""
    home, named = places.home(), registry.read(known)
    configs = [config, places.xdg_config(), f"{home}/.config/mcpfs", places.home_config()]
    configs += [folder for folder in named[registry.CONFIG] if places.has_config(folder)]
    paths = [*configs, *(link for folder in set(filter(places.has_config, configs)) for link in _links(folder))]
    paths += [places.state_folder(), f"{home}/.local/state/mcpfs", places.cache_folder(), f"{home}/.cache/mcpfs"]
    paths += [places.runtime_folder(), places.fallback_folder(), f"/run/user/{os.getuid()}/mcpfs"]
    paths += glob.glob(f"{glob.escape(places.temporary_base())}/{places.PRIVATE_PREFIX}*")
    paths += [folder for folder in named[registry.EXPORT] if os.path.exists(f"{folder}/.mcpfs")]
    for file in named[registry.FILE]:  # a log has older files beside it
        logs = [file, *(it for end in ("[1-3]", "refused*", "jobs*") for it in glob.glob(f"{glob.escape(file)}.{end}"))]
        paths += [each for each in logs if not os.path.isdir(each)]
    ours = (it for it in mount_table.read("9p", "fuse") if it.marked or os.access(f"{it.folder}/.status.json", os.F_OK))
    return Hidden([mount.folder for mount in ours], paths, named[registry.PROJECT])


def terminal() -> list[str]:
    """Return our terminal's device, and then the sockets by which tmux and screen can be made to type in it."""
    env = os.environ
    paths = [os.path.realpath("/proc/self/fd/0"), env.get("TMUX", "").rsplit(",", 2)[0], env.get("SCREENDIR", "")]
    paths += [f"{env.get('TMUX_TMPDIR', '/tmp')}/tmux-{os.getuid()}", "/run/screen", f"{places.home()}/.screen"]
    return [path for path in paths if path.startswith("/")]


def make_folders() -> None:
    """Make those of our folders that are missing. Else the confined process could, with a config of its own."""
    folders = [places.xdg_config(), f"{places.home()}/.config/mcpfs", places.default_config(), places.state_folder()]
    for folder in (*folders, places.cache_folder(), places.runtime_folder(), places.fallback_folder()):
        with contextlib.suppress(OSError):  # then neither can it
            os.makedirs(folder, 0o700)


def _links(folder: str) -> Iterator[str]:
    """Give what the links in a config folder lead to, as when its files are kept with a user's dotfiles."""
    for depth in ("*", "auth/*", "auth/oauth/*", f"{places.PROJECTS}/*/*", f"{places.PROJECTS}/*/auth/*"):
        for link in filter(os.path.islink, glob.glob(f"{glob.escape(folder)}/{depth}")):
            yield os.path.join(os.path.realpath(os.path.dirname(link)), os.readlink(link))


def with_backups(files: Iterable[str]) -> Iterator[str]:
    """Give those of some files that exist, and the copies of them that their programs and editors keep."""
    for folder, name in map(os.path.split, files):
        for place in (folder, *([f"{folder}/.claude/backups", f"{folder}/backups"] * (name == ".claude.json"))):
            with contextlib.suppress(OSError):
                starts = (name, f".{name}", f"#{name}")
                yield from (f"{place}/{each}" for each in os.listdir(place) if each.startswith(starts))
