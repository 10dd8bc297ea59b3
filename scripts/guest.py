#!/usr/bin/env python3
"""Run shell scripts on a Linux kernel that has v9fs: this machine's, or one of Debian 12's under QEMU.

A guest boots once and runs any number of scripts. It sees this machine's files under a writable layer of its own,
and has no network. Each SOCKET is relayed for one connection; $SOCKET_0, $SOCKET_1 ... name them to the script.
"""

import argparse
import contextlib
import json
import lzma
import os
import platform
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9pnet_fd", "9p", "overlay")
_UNPACKED = re.compile(r"/vmlinuz-|/kernel/(fs/(9p|netfs|fscache|overlayfs)/|net/9p/|drivers/(virtio/|char/virtio))")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ninep-mcp-kernels"
_BOOT_SECONDS = 900  # a guest inside a guest takes minutes
_INIT = """#!/busybox sh
/busybox mkdir /bin /lower /layer /new && /busybox --install -s /bin && export PATH=/bin
while read -r module; do insmod "/$module"; done </order
mount -t 9p -o ro,trans=virtio,msize=524288,cache=loose machine /lower
mount -t tmpfs layer /layer && mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/lower,upperdir=/layer/upper,workdir=/layer/work root /new
for fs in proc:proc sysfs:sys devtmpfs:dev tmpfs:run; do mount -t "${fs%:*}" none "/new/${fs#*:}"; done
ln -s /proc/self/fd /new/dev/fd; ln -s fd/0 /new/dev/stdin; ln -s fd/1 /new/dev/stdout; ln -s fd/2 /new/dev/stderr
ifconfig lo up; hostname localhost
exec switch_root /new /bin/bash -c '"$@"; echo o >/proc/sysrq-trigger; sleep 9' init "$@"
"""


class Unavailable(Exception):
    """Something that this kernel needs is missing."""


class Outcome(NamedTuple):
    status: int
    output: str


class Kernel:
    """This machine's own."""

    def __init__(self, sockets: Sequence[str]) -> None:
        if not host_can_mount():
            raise Unavailable("this kernel has no v9fs, or we are not root")
        self.env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        self.env |= {f"SOCKET_{number}": path for number, path in enumerate(sockets)}

    def run(self, script: str, timeout: float = 100) -> Outcome:
        return _run_here(script, self.env, timeout)

    def close(self) -> None:
        pass


class Guest(Kernel):
    def __init__(
        self, series: str, sockets: Sequence[str], memory: int = 1024, shared: str | None = None, cpu: str = "max"
    ) -> None:
        """The guest can mount the shared folder with trans=virtio, by the tag "shared"."""
        boot = boot_files(series)
        self.env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": "/run", "TMPDIR": "/run"}
        self.env["XDG_CACHE_HOME"] = str(_CACHE.parent)
        self._console = tempfile.TemporaryFile()  # noqa: SIM115
        self._link, far = socket.socketpair()
        devices = [
            "-chardev",
            f"socket,id=agent,fd={far.fileno()}",
            "-device",
            "virtserialport,chardev=agent,name=agent",
        ]
        for number, path in enumerate(sockets):
            devices += ["-chardev", f"socket,id=s{number},path={path}"]
            devices += ["-device", f"virtserialport,chardev=s{number},name=s{number}"]
            self.env[f"SOCKET_{number}"] = f"/run/s{number}"
        if shared:
            devices += ["-virtfs", f"local,path={shared},mount_tag=shared,security_model=none"]
        agent = f'"{os.path.realpath(sys.executable)}" -S "{Path(__file__).resolve()}" --agent'
        command = [
            "qemu-system-x86_64", "-accel", "tcg", "-cpu", cpu, "-m", str(memory), "-no-reboot", "-nodefaults",
            "-display", "none", "-serial", "stdio", "-kernel", f"{boot}/kernel", "-initrd", f"{boot}/initrd",
            "-append", f"console=ttyS0 loglevel=4 panic=-1 mitigations=off -- {agent}",
            "-virtfs", "local,path=/,mount_tag=machine,security_model=none,multidevs=remap,readonly=on",
            "-device", "virtio-serial-pci", *devices,
        ]  # fmt: skip
        with far:
            self._qemu = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=self._console, stderr=self._console, pass_fds=[far.fileno()]
            )
        self._replies = self._link.makefile("rb")
        self._receive(_BOOT_SECONDS)

    def run(self, script: str, timeout: float = 100) -> Outcome:
        self._link.sendall(json.dumps([script, self.env, timeout]).encode() + b"\n")
        return Outcome(*json.loads(self._receive(timeout + 30)))

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        for each in (self._replies, self._link, self._console):
            each.close()

    def _receive(self, timeout: float) -> bytes:
        self._link.settimeout(timeout)
        with contextlib.suppress(OSError):
            if line := self._replies.readline():
                return line
        self._console.seek(0)
        said = self._console.read()[-3000:].decode(errors="replace")
        self.close()
        raise RuntimeError(f"the guest stopped answering; its console ends:\n{said}")


def host_can_mount() -> bool:
    table = Path("/proc/filesystems")
    return os.geteuid() == 0 and table.exists() and "\t9p\n" in table.read_text()


def start(series: str, sockets: Sequence[str] = ()) -> Kernel:
    return Kernel(sockets) if series == "host" else Guest(series, sockets)


def boot_files(series: str) -> Path:
    """A folder with the kernel and its initrd, made once."""
    for program in ("qemu-system-x86_64", "busybox", "cpio", "modinfo", "socat", "apt-get"):
        if not shutil.which(program):
            raise Unavailable(f"{program} is missing")
    if platform.machine() != "x86_64":
        raise Unavailable("the guest runs this machine's programs, which are not x86-64")
    done = _CACHE / f"{series}-{zlib.crc32(repr((_INIT, _MODULES)).encode()):08x}"
    if not done.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
            _build(series, Path(scratch))
            with contextlib.suppress(OSError):  # another run got there first
                Path(scratch, "boot").rename(done)
    return done


def _build(series: str, scratch: Path) -> None:
    depends = subprocess.run(["apt-cache", "depends", PACKAGES[series]], capture_output=True, text=True).stdout
    package = re.search(rf"linux-image-{re.escape(series)}\.\S+", depends)
    if not package or subprocess.run(["apt-get", "download", package[0]], cwd=scratch, capture_output=True).returncode:
        raise Unavailable(f"Debian 12's {PACKAGES[series]} cannot be downloaded; try apt-get update")
    tree, boot = scratch / "tree", scratch / "boot"
    tree.mkdir()
    boot.mkdir()
    unpack = subprocess.Popen(["dpkg-deb", "--fsys-tarfile", next(scratch.glob("*.deb"))], stdout=subprocess.PIPE)
    with unpack, tarfile.open(fileobj=unpack.stdout, mode="r|") as archive:
        for member in archive:
            if _UNPACKED.search(member.name) and (file := member.isfile() and archive.extractfile(member)):
                name = Path(member.name).name
                place = boot / "kernel" if name.startswith("vmlinuz") else tree / name.removesuffix(".xz")
                place.write_bytes(lzma.decompress(file.read()) if name.endswith(".xz") else file.read())
    order = dict.fromkeys(file for module in _MODULES for file in _with_dependencies(tree, module))
    (tree / "order").write_text("".join(f"{file}\n" for file in order))
    (tree / "init").write_text(_INIT)
    (tree / "init").chmod(0o755)
    shutil.copy(str(shutil.which("busybox")), tree)
    listing = "\n".join(["init", "order", "busybox", *order]).encode()
    archived = subprocess.run(["cpio", "-o", "-H", "newc"], input=listing, cwd=tree, capture_output=True, check=True)
    (boot / "initrd").write_bytes(archived.stdout)


def _with_dependencies(tree: Path, module: str) -> list[str]:
    file = tree / f"{module}.ko"
    if not file.exists():  # built in
        return []
    needs = re.findall(r"[-\w]+", subprocess.check_output(["modinfo", "-F", "depends", file], text=True))
    return [*(each for need in needs for each in _with_dependencies(tree, need)), file.name]


def _run_here(script: str, env: dict[str, str], timeout: float) -> Outcome:
    with tempfile.TemporaryFile(dir=env.get("TMPDIR")) as output:
        shell = subprocess.Popen(
            ["/bin/bash", "-c", script],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
        try:
            status = shell.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            status = 124
        output.seek(0)
        return Outcome(status, output.read().decode(errors="replace"))


def _agent() -> None:
    """In the guest: relay the sockets, then run what the host sends."""
    ports = {path.read_text().strip(): path.parent.name for path in Path("/sys/class/virtio-ports").glob("*/name")}
    with open(f"/dev/{ports.pop('agent')}", "r+b", buffering=0) as link:
        for name, device in ports.items():
            relay = ["socat", "-b", "32768", f"UNIX-LISTEN:/run/{name}", f"OPEN:/dev/{device},rdwr"]
            subprocess.Popen(relay, env={"PATH": "/usr/local/bin:/usr/bin:/bin"})
            while not os.path.exists(f"/run/{name}"):
                time.sleep(0.05)
        with open(link.fileno(), "rb", closefd=False) as requests, open(link.fileno(), "wb", closefd=False) as replies:
            replies.write(b"ready\n")
            replies.flush()
            for request in requests:
                replies.write(json.dumps(_run_here(*json.loads(request))).encode() + b"\n")
                replies.flush()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", choices=["host", *PACKAGES], default="host" if host_can_mount() else "6.12")
    parser.add_argument("-s", action="append", default=[], metavar="SOCKET")
    parser.add_argument("script", type=Path)
    options = parser.parse_args()
    try:
        with contextlib.closing(start(options.k, options.s)) as kernel:
            outcome = kernel.run(options.script.read_text(), timeout=1800)
    except Unavailable as reason:
        sys.exit(f"guest.py: {reason}")
    print(outcome.output, end="")
    return outcome.status


if __name__ == "__main__":
    sys.exit(_agent() if sys.argv[1:] == ["--agent"] else main())
