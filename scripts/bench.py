"""Runs the measures, and prints each figure beside its target."""

import sys
import tempfile
from pathlib import Path

from measures.agent import agent
from measures.commands import command, shell
from measures.fairness import fairness
from measures.growth import growth
from measures.http import http
from measures.kit import Missing
from measures.latency import latency, python, rules
from measures.query import each, query
from measures.relay import relay
from measures.release import call, start
from measures.scale import catalogue, crowd, flight, idle, large
from measures.search import search
from measures.stalls import stalls
from measures.transfer import load, read

_ALL = (
    *(load, read, latency, http, python, relay, rules, shell, command, start, call, agent),
    *(crowd, flight, fairness, large, catalogue, search, stalls, idle, query, each, growth),
)
MEASURES = {measure.__name__: measure for measure in _ALL}


def holds(name: str) -> bool:
    outcomes = []
    with tempfile.TemporaryDirectory(prefix="mcpfs-bench.", dir="/tmp") as scratch:
        try:
            for figure in MEASURES[name](Path(scratch)):
                bound = verdict = ""
                if figure.target is not None:
                    bound = f"{'at least' if figure.at_least else 'at most'} {figure.target:.3g}"
                    verdict = "ok" if figure.holds else "MISSED"
                print(f"{figure.name:26}{figure.value:7.3g}  {bound:15}{verdict:7}{figure.detail}", flush=True)
                outcomes.append(figure.holds)
        except Missing as missing:
            print(f"{name:26}not measured, for want of {missing}", flush=True)
            return False
    return all(outcomes)


def main() -> int:
    chosen = sys.argv[1:] or list(MEASURES)
    if unknown := set(chosen) - set(MEASURES):
        sys.exit(f"bench: there is no measure {unknown.pop()}; there are {', '.join(MEASURES)}")
    return int(False in [holds(name) for name in chosen])


if __name__ == "__main__":
    sys.exit(main())
