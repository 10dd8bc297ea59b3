"""The project as others get it: outside the checkout, in a virtual environment of its own."""

import os
import shutil
import subprocess
import sys

import pytest
from rig import ROOT, program

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def copy(tmp_path):
    made = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "a copy", ignore=made)


def install(copy, tmp_path, source, extra=""):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, copy)
        (wheel,) = tmp_path.glob("*.whl")
        where = wheel.as_uri()
    else:
        git = [program("git"), "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run(*git, *words)
        where = copy.as_uri().replace("file://", "git+file://localhost")  # beside a name, older pips need a host
    venv, what = tmp_path / "venv", f"ninep-mcp[{extra}] @ {where}"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", what)
    shutil.rmtree(copy)
    return venv


# For each extra, a command that needs it, and what that prints.
EXTRAS = {
    "keyring": ("mcpfs auth m --keyring secret 2>&1 | grep -c extra; mcpfs call m/peek", "0\npeek\n"),
    "fsspec": ("""python -c 'import fsspec; print(fsspec.open("mcp://m/echo:hi", "r").open().read())'""", "hi\n"),
    "duckdb": ("""mcpfs sql --csv "SELECT mcp_call_tool('m', 'peek') AS a" """, "a\npeek\n"),
    "semantic": ("mcpfs search -n 1 erase 2>&1 | cut -f1", "m/wipe\n"),
}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("extra", EXTRAS)
def test_each_extra(rig, copy, tmp_path, source, extra):
    venv = install(copy, tmp_path, source, extra)
    rig.configure({"m": rig.mock({"echoes": True})}, "search: {model: Xenova/all-MiniLM-L6-v2}")
    env = {**os.environ, **rig.env, "PATH": f"{venv}/bin:/usr/bin:/bin"}
    command, said = EXTRAS[extra]
    assert run("sh", "-c", command, env=env, cwd="/").endswith(said)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed(copy, tmp_path, source):
    venv = install(copy, tmp_path, source)
    assert run(venv / "bin/mcpfs", "--version") == "mcpfs 0.3.0\n"
    assert "6 words" in run(venv / "bin/mcpfs", "demo", cwd="/")
    assert len([*venv.glob("share/systemd/user/mcpfs.*")]) == 2
    assert "complete" in run(venv / "bin/mcpfs", "completion", "bash")
    installed = {page.name: page.read_bytes() for page in venv.glob("share/man/man?/*")}
    assert installed == {page.name: page.read_bytes() for page in (ROOT / "man").iterdir()}


@pytest.mark.slow
def test_scripts_run(copy):
    assert "6 words" in run(copy / "scripts/run", cwd="/")
    assert run("scripts/run", "--version", cwd=copy).startswith("mcpfs ")
