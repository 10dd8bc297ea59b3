"""Many clients call in every way, while servers, relays, exporters and the daemon are killed, and the config changes.

The daemon is killed and restarted only in the first half, so that the second shows what one daemon keeps. The seed
fixes what each client and each fault does, though not how they fall together. The exit status is 1 if a call ran twice,
unasked or against a rule, a reply was wrong or lost, a deadline was passed, or the daemon kept something.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from random import Random

import guest
from soaking import verdict
from soaking.bursts import BURSTS
from soaking.callers import WAYS
from soaking.clients import be_a_client, be_a_kernel, be_the_owner
from soaking.faults import FAULTS, OF_THE_DAEMON, kill_daemon
from soaking.stage import CONNECT_TIMEOUT, LOCAL, REMOTE, TIMEOUT, VAULT, Stage
from soaking.usage import in_use
from soaking.verdict import Outcome
from soaking.wire import PATIENCE

from ninep_mcp.hub.calls.store import RECENT_SECONDS

CLIENTS = 32
# An approval has its time-out, and the last process may take 4 s to end. Then a start, a list and the call have theirs.
DEADLINE = TIMEOUT + 4 + 2 * CONNECT_TIMEOUT + TIMEOUT


class Soak:
    def __init__(self, stage: Stage) -> None:
        self.outcomes: list[Outcome] = []
        self.faults = Counter[str]()
        self.approved: set[str] = set()
        self._stage = stage

    def run(self, name: str, calls: int, faults: tuple, kernel: str = "none") -> None:
        stage, outcomes, is_over = self._stage, list[Outcome](), threading.Event()
        stage.configure()
        stage.settle()
        with stage.relays_and_exporters(), ThreadPoolExecutor(CLIENTS + 2) as pool:
            others = [pool.submit(be_the_owner, stage, self.approved, is_over)]
            others += [pool.submit(be_a_kernel, stage, name, kernel, outcomes, is_over)] if kernel != "none" else []
            clients = [
                pool.submit(be_a_client, stage, name, number, -(-calls // CLIENTS), outcomes, gently=not faults)
                for number in range(CLIENTS)
            ]
            try:
                self._disturb(name, faults, calls, outcomes, clients, others)
                is_over.set()
                for each in others:
                    each.result()
            except BaseException:  # a client that hangs cannot be joined
                traceback.print_exc()
                for process in stage.processes.values():
                    process.terminate()
                print(f"soak: its files are left in {stage.folder}", flush=True)
                os._exit(1)
        self.outcomes += outcomes

    def _disturb(
        self, name: str, faults: tuple, calls: int, outcomes: list[Outcome], clients: list[Future], others: list[Future]
    ) -> None:
        """Cause a fault or a burst after every so many calls, until the clients are done."""
        random, step, due = Random(name), min(1000, calls // (len(faults) + 2)), []
        caused, seen, since = 0, 0, time.monotonic()
        while not all(client.done() for client in clients):
            for ended in [each for each in (*clients, *others) if each.done()]:
                ended.result()
            if len(outcomes) > seen:
                seen, since = len(outcomes), time.monotonic()
            assert time.monotonic() < since + PATIENCE, f"no call has ended for {PATIENCE} s"
            if faults and seen >= step * (caused + 1):
                due = due or random.sample(faults, len(faults))
                fault, caused = due.pop(), caused + 1
                self.faults[fault.__name__] += 1
                if fault in BURSTS:
                    self.outcomes += fault(self._stage, random, f"{name}-{caused}")
                else:
                    fault(self._stage, random)
            time.sleep(0.02)
        for client in clients:
            client.result()


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kernel", choices=["host", *guest.PACKAGES, "none"], default="6.12", help="for the mount")
    options, start = parser.parse_args(), time.monotonic()
    half, seed = options.calls // 2, f"seed{options.seed}"
    with tempfile.TemporaryDirectory(prefix="mcpfs-soak.", dir="/tmp") as scratch:
        with contextlib.ExitStack() as closers:
            soak = Soak(stage := Stage(Path(scratch), closers))
            soak.run(f"{seed}a", half, (*FAULTS, *BURSTS, *OF_THE_DAEMON), options.kernel)
            kill_daemon(stage, Random())  # a restarted one cannot count its objects
            soak.run("warm-up", 1000, ())  # so that all that is ever imported has been
            before = in_use(stage)
            soak.run(f"{seed}b", half, (*FAULTS, *BURSTS), options.kernel)
            after = in_use(stage, RECENT_SECONDS + 3)
        runs, log = verdict.journals(stage.journals), Path(scratch, "log").read_text(errors="replace")
        renewals = (stage.journals / "login.journal").read_text().count('"refresh_token"')
    outcomes = [
        each._replace(is_barred=True) if each.text.startswith(VAULT) and each.text not in soak.approved else each
        for each in soak.outcomes
    ]
    done = [each for each in outcomes if each.kind == "done"]
    print(f"{len(outcomes)} calls in {time.monotonic() - start:.0f} s: {_counts(each.kind for each in outcomes)}")
    answered = {
        "way": Counter(each.way for each in done),
        "place": Counter(each.place for each in done),
        "server": Counter(each.text.split()[0].rstrip("0123456789") for each in done),
    }
    print(*(f"answered by each {name}: {_counts(counts)}" for name, counts in answered.items()), sep="\n")
    print(f"{sum(each.is_barred for each in outcomes)} were forbidden or not approved; {renewals} tokens were renewed")
    print(f"faults: {_counts(soak.faults)}")
    print(f"the slowest took {max(each.seconds for each in outcomes):.1f} s, of {DEADLINE} allowed")
    print("before and after:", ", ".join(f"{name} {before[name]} {after[name]}" for name in before))
    problems = [*verdict.about_calls(outcomes, runs, DEADLINE), *verdict.about_use(before, after)]
    wanted = {*WAYS, *LOCAL, *REMOTE, VAULT, *(place.name for place in stage.places)}
    wanted -= {"vanishing", "deaf", "http_repeated"}
    wanted |= {"kernel"} if options.kernel != "none" else set()
    problems += [f"no call was answered by {name}" for name in wanted.difference(*answered.values())]
    problems += ["fewer than four calls in five were answered"] * (5 * len(done) < 4 * len(outcomes))
    problems += [f"the log has a fault:\n{log[log.find('Traceback') :][:4000]}"] * ("Traceback" in log)
    print(*problems[:50], f"{len(problems)} problems", sep="\n")
    return int(bool(problems))


def _counts(items: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(items).most_common())


if __name__ == "__main__":
    sys.exit(main())
