"""A command on a terminal of its own."""

import os
import pty
import select
import subprocess
import sys


class Terminal:
    def __init__(self, rig, command):
        self._near, far = pty.openpty()
        env = {**rig.env, "TERM": "xterm", "PATH": f"{os.path.dirname(sys.executable)}:{rig.env['PATH']}"}
        self.process = subprocess.Popen(command, env=env, cwd=rig.home, preexec_fn=lambda: os.login_tty(far))
        self._far, self.shown, self._at = far, "", 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._near)
        os.close(self._far)

    def expect(self, text, then=""):
        while text not in self.shown[self._at :]:
            assert select.select([self._near], [], [], 30)[0], f"no {text!r} in {self.shown!r}"
            self.shown += os.read(self._near, 4096).decode()
        self._at = self.shown.index(text, self._at) + len(text)
        os.write(self._near, then.encode())
