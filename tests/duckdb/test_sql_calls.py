"""mcp_call_tool in DuckDB: one call for each row, or a refusal before any."""

import os
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas
import pytest
import queries
from rig import Rig

from ninep_mcp.duckdb import register, statements

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def daemon():
    """One for all, as starting it takes longer than most of these tests."""
    rig = Rig()
    yield rig.serve()
    rig.close()


@pytest.fixture
def served(daemon):
    (daemon.home / "journal").unlink(missing_ok=True)
    return daemon


@pytest.fixture
def database(served):
    with duckdb.connect() as connection:
        register(connection, address=served.socket)
        yield connection


REFUSAL = r"did not call it; .*CREATE TABLE replies AS .*call_each.*guard=False"


def run(database, text):
    return database.execute(text.replace("CALL", "mcp_call_tool('m', 'do', {'n': 1})")).fetchall()


def define_and_run(database, script):
    """Views and macros are made with the guard off, so that it meets their calls where they are hidden."""
    *first, last = (each.text for each in statements.split(script))
    for statement in first:
        register(database, guard=not re.match("CREATE (TEMP )?(VIEW|MACRO)", statement))
        run(database, statement)
    register(database, guard=True)
    return run(database, last)


@pytest.mark.parametrize(
    ("query", "calls"),
    [
        ("SELECT CALL FROM range(5)", 5),
        ("SELECT CALL, CALL", 2),
        ("SELECT CALL FROM (FROM range(3000) ORDER BY 1 DESC LIMIT 2 OFFSET 1)", 2),
        ('SELECT CALL FROM range(3) AS t("offset") WHERE "offset" > 0 ORDER BY t.offset', 2),
        ("SELECT nullif('é', 'x'), CALL /* nullif(mcp_call_tool( */, 'x'.nullif('mcp_call_tool')", 1),
        ("SELECT CALL FROM range(5) WHERE range > 9", 0),
        ("CREATE MACRO mine(x) AS x; SELECT CALL, nullif(mine(1), 2)", 1),
        ("SELECT mcp_call_tool('m', 'do', struct_pack(*columns(*))) FROM u", 3),
        ("CREATE VIEW v AS SELECT n, 'x'::INT + n AS bad FROM t; SELECT CALL FROM v", 3),
        ("WITH t AS NOT MATERIALIZED (SELECT 1 AS n) SELECT CALL FROM t a, t b", 1),
        ("SET disabled_optimizers = 'top_n,expression_rewriter'; SELECT CALL", 1),
        ("SELECT CALL::TEXT AS r, mcp_call_tool_json('m', 'do')->>'$.content[0].text' FROM t ORDER BY r", 6),
        ('/* a */ -- b\n CREATE OR REPLACE TEMP TABLE "as it" (a) AS /* c */ (FROM t SELECT CALL); -- d', 3),
        ("INSERT INTO main.sink (r, n) SELECT CALL, n FROM t", 3),
        ("INSERT INTO sink BY NAME WITH s AS (FROM t) SELECT CALL AS r FROM s", 3),
        ("SELECT mcp_call_tool('m', tool) FROM (VALUES ('peek'), ('do')) tools(tool)", 2),
        ("SELECT CALL FROM t WHERE mcp_call_tool('m', 'peek') = 'peek'", 6),
        ("SELECT CALL FROM range(length(mcp_call_tool('m', 'peek')))", 5),
        ("SELECT CALL, unnest([1, 2]) FROM t", 6),
    ],
)
def test_one_call_for_each_row(served, database, query, calls):
    database.execute(queries.SETUP)
    run(database, query)
    assert len(served.called()) == calls


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("query", queries.REFUSED)
def test_any_other_form_is_refused_with_no_call(served, database, query, is_hidden):
    if is_hidden:
        run(database, "CREATE MACRO hidden() AS CALL")
        query = query.replace("CALL", "hidden()").replace("TEMP ", "")
    view = "" if re.search("(VIEW|TABLE) v ", query) else "CREATE VIEW v AS SELECT n, CALL AS r FROM t;"
    with pytest.raises(duckdb.Error, match=REFUSAL):
        define_and_run(database, queries.SETUP + view + query)
    assert served.called() == []


def outcomes(served, script_for):
    """Give the script, its rows or else its error, and the n of its calls. MCPFS_SQL_QUERIES draws more of them."""
    for seed in range(int(os.environ.get("MCPFS_SQL_QUERIES", 150))):
        (served.home / "journal").write_text("")
        script = script_for(random.Random(seed))
        with duckdb.connect() as database:
            register(database.execute(queries.SETUP), address=served.socket)
            try:
                result = define_and_run(database, script)
            except duckdb.Error as error:
                result = str(error)
        yield script, result, Counter(call["n"] for call in served.called())


def test_random_queries(served):
    refused = 0
    for script, result, calls in outcomes(served, lambda chance: ";".join(queries.draw(chance))):
        if isinstance(result, str):
            assert not calls and ("Python exception" not in result or re.search(REFUSAL, result)), script
            refused += "Python exception" in result
        else:
            assert calls == Counter(range(3)), script
    assert refused > 100


def test_random_queries_near_the_allowed_form(served):
    kinds = Counter()
    for script, result, calls in outcomes(served, queries.draw_plain):
        assert calls == Counter([] if isinstance(result, str) else [row[0] for row in result]), script
        kinds["called" if calls else "refused" if re.search(REFUSAL, str(result)) else "other"] += 1
    assert kinds["called"] > 25 and kinds["refused"] > 25


@pytest.mark.slow
def test_a_read_only_tool_may_be_called_anywhere(served):
    called = 0
    for script, result, calls in outcomes(served, lambda it: ";".join(queries.draw(it)).replace("'do'", "'peek'")):
        assert "Python exception" not in str(result), script
        called += bool(calls)
    assert called > 75


def test_parameters(served, database):
    database.execute("SELECT mcp_call_tool('m', ?, {'n': ?})", ["do", 1]).fetchall()
    database.sql("SELECT mcp_call_tool('m', 'do', {'n': ?})", params=[2]).fetchall()
    database.executemany("SELECT mcp_call_tool('m', ?, {'n': ?})", [["peek", 3], ["do", "4"]]).fetchall()
    database.execute("SELECT upper(mcp_call_tool('m', ?, {'n': 5}))", ["peek"]).fetchall()
    for run_it in (database.execute, lambda query, row: database.executemany(query, [row])):
        with pytest.raises(duckdb.Error, match=REFUSAL):
            run_it("SELECT $1 FROM json_each(mcp_call_tool_json('m', $1))", ["do"]).fetchall()
    assert [call["n"] for call in served.called()] == [1, 2, 3, "4", 5]


def test_relations(served, database):
    rows = pandas.DataFrame({"n": range(3)})
    sent = database.from_df(rows).project("n, mcp_call_tool('m', 'do', {'n': n}) AS r")
    for use in (
        lambda: len(sent),
        sent.show,
        sent.limit(2).fetchall,
        sent.filter("n = 1").fetchall,
        sent.project("n").fetchall,
        sent.union(sent).fetchall,
        database.sql("FROM sent").fetchall,
        lambda: database.sql("FROM range(length(mcp_call_tool('m', 'do')))").fetchall(),
    ):
        with pytest.raises(duckdb.Error, match=REFUSAL):
            use()
    assert served.called() == []
    assert len(sent.df()) == len(sent.materialize()) == 3
    sent.create("kept")
    database.sql("SELECT mcp_call_tool('m', 'do', {'n': n}) FROM rows").fetchall()
    assert [call["n"] for call in served.called()] == [0, 1, 2] * 4


def test_calls_are_counted_for_each_statement_of_each_thread(served, database):
    def work(cursor):
        with cursor:
            register(cursor)
            call = "mcp_call_tool('m', 'do', {'n': ?})"
            cursor.executemany(f"SELECT {call}, {call}", [[n, n] for n in range(5)]).fetchall()
            with pytest.raises(duckdb.Error, match=REFUSAL):
                run(cursor, "SELECT CALL FROM (SELECT CALL)")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [database.cursor() for _ in range(8)]))
    assert len(served.called()) == 8 * 10


def test_the_guard_needs_no_setting(served, database):
    database.execute("SET lock_configuration = true")
    run(database, "FROM (SELECT CALL)")
    assert len(served.called()) == 1


def test_an_older_duckdb_makes_no_call(served, database, monkeypatch):
    monkeypatch.setattr(duckdb, "__version__", "1.5.6")
    with pytest.raises(duckdb.Error, match=r"before 2\.0"):
        database.execute("SELECT mcp_call_tool('m', 'do')").fetchall()
    assert served.called() == []
