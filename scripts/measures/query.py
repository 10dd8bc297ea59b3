"""DuckDB."""

import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from measures.kit import MOCK, ROUNDS, Figure, Stdio, daemon


def query(scratch: Path) -> Iterator[Figure]:
    """DuckDB on a 50 MB CSV resource, against fetching it straight from the server and querying a local copy."""
    import duckdb

    from ninep_mcp.duckdb import register

    local, journal = scratch / "data.csv", scratch / "journal"
    local.write_text(
        "id,name,amount\n"
        + "".join(f"{n},name {n % 977},{n % 9973 / 8}\n" for n in range(2_100_000))[:50_000_000].rpartition("\n")[0]
    )
    env = {"MOCK": json.dumps({"resources": {"file:///data.csv": str(local)}}), "JOURNAL": str(journal)}
    with daemon(scratch, {"m": {"command": MOCK, "env": env}}), duckdb.connect() as database:
        register(database, address=str(scratch / "mcp"))
        direct = Stdio(MOCK, {"MOCK": env["MOCK"]})

        def timed(path: object) -> float:
            start = time.perf_counter()
            assert (
                database.execute(f"SELECT count(DISTINCT name), sum(amount) FROM read_csv('{path}')").fetchall()[0][0]
                == 977
            )
            return 1000 * (time.perf_counter() - start)

        rounds = []
        for _ in range(ROUNDS):
            rounds.append(
                (
                    timed("mcp://m/file:///data.csv"),
                    direct.time("resources/read", {"uri": "file:///data.csv"}) + timed(local),
                )
            )
            time.sleep(2.1)  # so that no query finds the last one's snapshot
        direct.process.communicate()
    mine, peer = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("query of a 50 MB resource", f"{mine:.0f} against {peer:.0f} ms", mine / peer, 1.5)
    yield Figure("fetches for each query", "", journal.read_text().count('"event": "read"') / ROUNDS, 1)
