"""Runs atheris on the targets of tests/fuzzing.py. An input that breaks one is printed."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
with atheris.instrument_imports(include=["ninep_mcp"] if "--target" in sys.argv else ["nothing"]):
    from fuzzing import TARGETS


def search(name: str, seconds: int, seed: int) -> bool:
    with tempfile.TemporaryDirectory(prefix="mcpfs-fuzz.") as scratch:
        (corpus := Path(scratch, "corpus")).mkdir()
        for number, start in enumerate(TARGETS[name][1]):
            (corpus / str(number)).write_bytes(start)
        limits = [f"-max_total_time={seconds}", f"-seed={seed}", "-max_len=2000", "-timeout=30", "-rss_limit_mb=1024"]
        command = [sys.executable, __file__, "--target", name, *limits, str(corpus)]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        found = [path.read_bytes() for path in Path(scratch).glob("*-*")]
    tried = re.findall(r"^#(\d+)\s+DONE\s+cov: (\d+)", done.stderr, re.MULTILINE)
    if done.returncode or not tried:
        print(f"{name}: FAILED on {found}\n{done.stdout[-2000:]}{done.stderr[-500:]}", flush=True)
        return False
    print(f"{name}: ok, {int(tried[0][0]):,} inputs, {tried[0][1]} edges", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("targets", nargs="*", help=", ".join(TARGETS))
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    return int(False in [search(name, options.seconds, options.seed) for name in options.targets or TARGETS])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--target"]:
        atheris.Setup([sys.argv[0], *sys.argv[3:]], TARGETS[sys.argv[2]][0])
        atheris.Fuzz()
    sys.exit(main())
