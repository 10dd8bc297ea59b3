"""Under sudo, run as the user who typed the command. Only mount(8) and umount(8) run as root."""

import errno
import os
import pwd
import sys

import ninep_mcp
from ninep_mcp.errors import Error


def become_invoking_user(*, keep_root: bool) -> None:
    """Drop sudo's root. keep_root leaves it as the saved uid, which exec drops, so only run_as_root can use it."""
    invoker = os.environ.get("SUDO_UID", "")
    if os.geteuid() != 0 or not invoker.isdigit() or not int(invoker):
        return
    try:
        user = pwd.getpwuid(int(invoker))
    except KeyError:
        raise Error(errno.ENOENT, f"sudo was run by uid {invoker}, which is no user") from None
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    if keep_root and sys.platform == "linux":
        os.setresuid(user.pw_uid, user.pw_uid, 0)
    else:
        os.setuid(user.pw_uid)
    if os.environ.get("HOME") in (None, pwd.getpwuid(0).pw_dir):
        os.environ["HOME"] = user.pw_dir
    os.environ.update(USER=user.pw_name, LOGNAME=user.pw_name)
    if "XDG_RUNTIME_DIR" not in os.environ and os.path.isdir(runtime := f"/run/user/{user.pw_uid}"):
        os.environ["XDG_RUNTIME_DIR"] = runtime
    if not all(os.access(path, os.R_OK) for path in (ninep_mcp.__file__, os.__file__)):
        raise Error(errno.EACCES, f"under sudo mcpfs runs as {user.pw_name}, who cannot read this installation")


def run_as_root(command: list[str]) -> str | None:
    """Run a system command, through sudo or doas if need be. Return its error message, or None if it worked."""
    import shutil
    import subprocess

    # Not the user's PATH: this runs as root.
    if (program := shutil.which(command[0], path="/run/wrappers/bin:/usr/sbin:/usr/bin:/sbin:/bin")) is None:
        return f"there is no {command[0]}(8)"
    command, have_root = [program, *command[1:]], 0 in os.getresuid()
    if not have_root:
        if (helper := shutil.which("sudo") or shutil.which("doas")) is None:
            return "it needs root, and there is no sudo or doas"
        command.insert(0, helper)
    regain = (lambda: os.setresuid(0, 0, 0)) if have_root else None
    done = subprocess.run(command, stderr=subprocess.PIPE, preexec_fn=regain, cwd="/", check=False)
    complaint = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
    return complaint if done.returncode else None
