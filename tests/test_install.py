"""The project as others get it: outside the checkout, in a virtual environment of its own."""

import shutil
import subprocess
import sys

import pytest
from rig import ROOT, program

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def copy(tmp_path):
    made = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "a copy", ignore=made)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed(copy, tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, copy)
        (what,) = tmp_path.glob("*.whl")
    else:
        git = [program("git"), "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run(*git, *words)
        what = f"git+{copy.as_uri()}"
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", what)
    shutil.rmtree(copy)
    assert "6 words" in run(venv / "bin/mcpfs", "demo", cwd="/")
    assert len([*venv.glob("share/systemd/user/mcpfs.*")]) == 2
    assert "complete" in run(venv / "bin/mcpfs", "completion", "bash")
    installed = {page.name: page.read_bytes() for page in venv.glob("share/man/man?/*")}
    assert installed == {page.name: page.read_bytes() for page in (ROOT / "man").iterdir()}


def test_scripts_run(copy):
    assert "6 words" in run(copy / "scripts/run", cwd="/")
    assert run("scripts/run", "--version", cwd=copy).startswith("mcpfs ")
