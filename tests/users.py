"""Scripts that run as a user who is not root, in a home of their own, with only loopback."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from rig import can_confine, missing, program


class User:
    """uid 1000 of a user namespace, so with no capabilities. The home is outside /tmp, where Codex may write."""

    def __init__(self):
        if not can_confine():
            missing("user namespaces are missing")
        self.home = Path(tempfile.mkdtemp(prefix="mcpfs-test.", dir="/var/tmp"))
        (self.home / "work").mkdir()
        (self.home / "run").mkdir()
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self.env = {"PATH": path, "HOME": str(self.home), "XDG_RUNTIME_DIR": str(self.home / "run")}

    def write(self, name, content):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def command(self, script, before=":"):
        """Return what runs a script as this user. before runs as the namespace's root, which may mount."""
        inner = shlex.join(["unshare", "--map-user=1000", "--map-group=1000", "sh", "-c", script])
        setup = f"{program('busybox')} ip link set lo up; {before}; exec {inner}"
        return [program("unshare"), "-rnm", "sh", "-ec", setup]

    def run(self, script, *, before=":", seconds=100):
        """Return the lines of output and errors."""
        command = self.command(f"trap 'mcpfs stop --all 2>/dev/null' EXIT; exec 2>&1\n{script}", before)
        options = {"env": self.env, "cwd": self.home / "work", "stdin": subprocess.DEVNULL, "start_new_session": True}
        with tempfile.TemporaryFile("w+") as out, subprocess.Popen(command, stdout=out, stderr=out, **options) as shell:
            try:
                shell.wait(seconds)
            except subprocess.TimeoutExpired:
                os.killpg(shell.pid, signal.SIGTERM)
                print("timed out", file=out)
            out.seek(0)
            return out.read().replace(str(self.home), "~").splitlines()

    def close(self):
        subprocess.run(["mcpfs", "stop", "--all"], env=self.env, capture_output=True)
        shutil.rmtree(self.home)
