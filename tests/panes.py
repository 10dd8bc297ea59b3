"""A user's shell in tmux, to type in and to look at."""

import subprocess
import time

from rig import eventually, program


class Pane:
    def __init__(self, user):
        self.user, self._socket = user, user.home / "tmux"
        user.env |= {"LANG": "C.UTF-8", "SHELL": program("bash")}
        user.write(".bashrc", "PS1='$ '")
        script = f"exec {program('tmux')} -D -f /dev/null -S {self._socket}"
        self._server = subprocess.Popen(user.command(script), env=user.env, stdin=subprocess.DEVNULL)
        eventually(self._socket.exists)
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", user.home / "work", "bash")
        self.expect("$")

    def close(self):
        self.tmux("kill-server")
        self._server.wait()

    def tmux(self, *words):
        command = ["tmux", "-S", self._socket, *words]
        return subprocess.run(command, env=self.user.env, check=True, capture_output=True, text=True).stdout

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options).rstrip()

    def state(self, *names):
        """Return the values of some of tmux's formats."""
        return self.tmux("display-message", "-p", " ".join(f"#{{{it}}}" for it in names)).split()

    def type(self, text):
        self.tmux("send-keys", "-H", *(f"{byte:x}" for byte in text.encode()))

    def until(self, holds):
        """Return the screen once it passes a test."""
        deadline = time.monotonic() + 30
        while not holds(screen := self.screen()):
            assert time.monotonic() < deadline, screen
            time.sleep(0.15)
        return screen

    def expect(self, text, then=""):
        screen = self.until(lambda screen: text in screen)
        if then:
            self.type(then)
        return screen
