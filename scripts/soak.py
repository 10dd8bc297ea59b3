"""Many clients call through every door, while servers are killed, stalled and flooded, and the config changes.

The seed fixes what each client and each fault does, though not how they fall together. The exit status is 1 if a call
ran twice or unasked, a reply was wrong or lost, a deadline was passed, or the daemon kept something.
"""

import argparse
import contextlib
import json
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from random import Random

from soaking import verdict
from soaking.bursts import BURSTS
from soaking.callers import PATIENCE, WAYS, Caller, Failed
from soaking.stage import CONNECT_TIMEOUT, FAULTS, SERVERS, TIMEOUT, Stage
from soaking.verdict import Outcome

from ninep_mcp.errors import Error
from ninep_mcp.hub.calls.store import RECENT_SECONDS

CLIENTS = 32
# The last process may take 4 s to end. Then a start, a list and the call each have their time-out.
DEADLINE = 4 + 2 * CONNECT_TIMEOUT + TIMEOUT
_NOTICE = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"flood"}}\n'
_STRAY = 'not JSON \xff\n{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"stray"}]}}\n'
# What a call asks its server to do, and how often, of ten thousand.
_WISHES: list[tuple[dict[str, object], int]] = [
    ({}, 9000),
    ({"sleep": 0.02}, 800),
    ({"times": 5000}, 100),
    ({"stderr": "noise " * 10, "times": 5000}, 30),
    ({"emit": _NOTICE * 200}, 20),
    ({"emit": _STRAY}, 30),
    ({"times": 250_000}, 2),
    ({"error": "its own"}, 100),
    ({"silent": True}, 15),
    ({"crash": 3}, 5),
]


def be_a_client(stage: Stage, name: str, number: int, calls: int, outcomes: list[Outcome], *, gently: bool) -> None:
    random = Random(f"{name} {number}")
    caller = Caller(stage.places[number % len(stage.places)], random, stage.env, real_bridge=number < 2)
    with contextlib.closing(caller):
        for count in range(calls):
            (server,) = random.choices([*SERVERS, "passing"], [30, 30, 30, 6, 4])
            (way,), (wish,) = random.choices([*WAYS], [*WAYS.values()]), random.choices(*zip(*_WISHES, strict=True))
            server, wish = stage.passing if server == "passing" else server, {} if gently else wish
            text = f"{server} {name} {number} {count};"
            wish = {**wish, "text": text, **({"times": 10000} if way == "deaf" else {})}
            if "error" in wish:
                wish["error"] = {"code": 1, "message": text}
            if way == "flushed":  # which reads once
                wish["times"] = min(wish.get("times", 1), 5000)
            start = time.monotonic()
            try:
                reply = getattr(caller, way)(server, json.dumps(wish).encode())
                is_right = reply in (None, text * wish.get("times", 1) + "\n")
                kind = "done" if is_right and not wish.keys() & {"silent", "error", "crash"} else "wrong"
            except (Failed, Error) as failure:
                kind = "unsent" if isinstance(failure, Failed) and failure.unsent else "failed"
                kind = "wrong" if set(re.findall(r"\w+ \S+ \d+ \d+;", str(failure))) - {text} else kind
            outcomes.append(Outcome(text, way, kind, time.monotonic() - start))


def run(stage: Stage, name: str, calls: int, faults: Counter[str] | None) -> list[Outcome]:
    outcomes: list[Outcome] = []
    of_bursts: list[Outcome] = []
    kinds = (*FAULTS, *BURSTS)
    random, step = Random(name), min(1000, calls // (2 * len(kinds)))
    stage.configure()
    stage.settle()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients: list[Future[None]] = [
            pool.submit(be_a_client, stage, name, number, -(-calls // CLIENTS), outcomes, gently=faults is None)
            for number in range(CLIENTS)
        ]
        due: list[str] = []
        seen, since = 0, time.monotonic()
        while not all(client.done() for client in clients):
            if len(outcomes) > seen:
                seen, since = len(outcomes), time.monotonic()
            elif time.monotonic() > since + PATIENCE:
                stage.abort()
                sys.exit(f"soak: no call has ended for {PATIENCE} s")
            if faults is not None and len(outcomes) >= step * (faults.total() + 1):
                due = due or random.sample(kinds, len(kinds))
                faults[fault := due.pop()] += 1
                if fault in BURSTS:
                    of_bursts += BURSTS[fault](stage, random, f"{name}-{faults.total()}")
                else:
                    getattr(stage, fault)(random)
            time.sleep(0.02)
        for client in clients:
            client.result()
    return outcomes + of_bursts


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    options, faults = parser.parse_args(), Counter[str]()
    with tempfile.TemporaryDirectory(prefix="mcpfs-soak.", dir="/tmp") as scratch:
        with contextlib.ExitStack() as closers:
            stage = Stage(Path(scratch), closers)
            warm_up = run(stage, "warm-up", 1000, None)  # so that all that is ever imported has been
            before, start = stage.in_use(), time.monotonic()
            outcomes = run(stage, f"seed{options.seed}", options.calls, faults)
            taken, after = time.monotonic() - start, stage.in_use(RECENT_SECONDS + 3)
        runs, log = verdict.journals(Path(scratch)), Path(scratch, "log").read_text()
    kinds = Counter(each.kind for each in outcomes)
    print(f"{len(outcomes)} calls in {taken:.0f} s: {_counts(kinds)}")
    print(f"answered by each way: {_counts(Counter(each.way for each in outcomes if each.kind == 'done'))}")
    print(f"faults: {_counts(faults)}")
    print(f"the slowest took {max(each.seconds for each in outcomes):.1f} s, of {DEADLINE} allowed")
    print("before and after:", ", ".join(f"{name} {before[name]} {after[name]}" for name in before))
    problems = [*verdict.about_calls([*warm_up, *outcomes], runs, DEADLINE), *verdict.about_use(before, after)]
    problems += ["fewer than four calls in five were answered"] * (5 * kinds["done"] < 4 * len(outcomes))
    problems += [f"the log has a fault:\n{log[-4000:]}"] * ("Traceback" in log)
    print(*problems[:50], f"{len(problems)} problems", sep="\n")
    return int(bool(problems))


def _counts(counter: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counter.most_common())


if __name__ == "__main__":
    sys.exit(main())
