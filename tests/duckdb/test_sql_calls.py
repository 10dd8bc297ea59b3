"""mcp_call_tool in DuckDB: one call for each row, or a refusal before any."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import duckdb
import pandas
import pytest
import queries
from rig import Rig, eventually

from ninep_mcp.duckdb import register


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


def run(database, text):
    return database.execute(text.replace("CALL", "mcp_call_tool('m', 'do', {'n': 1})")).fetchall()


@pytest.mark.parametrize(
    ("query", "calls"),
    [
        ("SELECT CALL FROM range(5)", 5),
        ("SELECT CALL, CALL", 2),
        ("SELECT * FROM (SELECT CALL AS r FROM range(3)) WHERE r = 'do' AND r != 'x' ORDER BY r", 3),
        ("WITH t AS (SELECT CALL AS r FROM range(3)) SELECT * FROM t a, t b", 3),
        ("SELECT count(r) FROM (SELECT CALL AS r FROM range(4))", 4),
        ("SELECT count(*) FROM (SELECT CALL FROM range(4))", 4),
        ("CREATE VIEW v AS SELECT CALL FROM t; SELECT count(*) FROM v", 3),
        ("SELECT k FROM u LEFT JOIN (SELECT n, max(CALL) FROM t GROUP BY n) ON k = n", 3),
        ("SELECT count(*) FROM (SELECT CALL FROM range(4)), range(length(CALL))", 5),
        ("PREPARE p AS SELECT count(*) FROM (SELECT CALL FROM range(2)); EXECUTE p; EXECUTE p", 4),
        ("PREPARE p AS SELECT mcp_call_tool('m', $1, {'n': $2}); EXECUTE p('do', 1); EXECUTE p(CALL, 'a')", 3),
        ("CREATE TEMP MACRO send(n) AS mcp_call_tool('m', 'do', {'n': n + 1}); SELECT send(1), send(2)", 2),
        ("CREATE MACRO send(n) AS mcp_call_tool('m', 'do', {'n': n}); SELECT send(send(1))", 2),
        ("BEGIN; CREATE VIEW v AS SELECT CALL, CALL; FROM v", 2),
        ("CREATE MACRO f(x) AS TABLE FROM (SELECT CALL AS r) WHERE r > x; FROM range(3), f('a')", 1),
        ("CREATE MACRO f(x) AS TABLE SELECT CALL, x; FROM range(3), f(range)", 3),
        ("SELECT CALL FROM range(3000) LIMIT 2 OFFSET 0", 2),
        ("SELECT CALL FROM (FROM range(3000) ORDER BY 1 DESC LIMIT 2 OFFSET 1)", 2),
        ("SELECT CALL AS r FROM range(3) ORDER BY r DESC LIMIT 1", 3),
        ("SELECT range, CALL FROM range(3) ORDER BY 2 LIMIT 1 OFFSET 1", 3),
        ('SELECT CALL FROM range(3) AS t("offset") WHERE "offset" > 0 ORDER BY t.offset', 2),
        ("SELECT mcp_call_tool('m', 'do', {'text': CALL})", 2),
        ("EXPLAIN SELECT CALL", 0),
        ("EXPLAIN ANALYZE SELECT CALL", 1),
        ("SELECT unnest(string_split(CALL, 'o')), unnest([CALL]), unnest(to_json([CALL])::VARCHAR[])", 3),
        (
            """SELECT unnest(from_json(to_json([{a: CALL, b: 1}]), '[{"a":"JSON","b":"INT"}]'), recursive := true)""",
            1,
        ),
        ("FROM unnest([CALL])", 1),
        ("SELECT nullif(r, ''), split_part(r, ',', 1) FROM (SELECT CALL AS r FROM range(2))", 2),
        ("SELECT nullif('é', 'x'), CALL /* nullif(mcp_call_tool( */, 'x'.nullif('mcp_call_tool')", 1),
        ("SELECT CASE WHEN CALL = 'a' THEN 1 WHEN false THEN 2 END, CASE CALL WHEN 'a' THEN 1 END", 2),
        ("SELECT CALL BETWEEN 'a' AND 'z', CALL IN ('a', 'b'), coalesce(CALL, 'a')", 3),
        ("SELECT CALL FROM range(5) WHERE range > 9", 0),
        ("CREATE MACRO send() AS CALL; SELECT send(), nullif(upper(CAST(range AS VARCHAR(3))), '') FROM range(2)", 2),
        ("CREATE MACRO mine(x) AS x; SELECT CALL, nullif(mine(1), 2)", 1),
        ("CREATE VIEW v AS SELECT CALL AS r FROM range(2); SELECT nullif(r, '') FROM v", 2),
        ("CREATE VIEW v AS SELECT CALL AS a, CALL AS b; CREATE VIEW w AS FROM main.v; SELECT w.*, CALL FROM w", 3),
        ("CREATE MACRO one() AS CALL; CREATE MACRO two() AS one() || one(); SELECT two(), one() FROM range(2)", 6),
        ("CREATE MACRO t(n) AS TABLE SELECT CALL FROM range(n); FROM t(1) UNION ALL FROM t(2)", 3),
        ("CREATE TEMP VIEW v AS SELECT CALL FROM range(2); FROM v; FROM v", 4),
        ("PREPARE p AS SELECT CALL; EXECUTE p; EXECUTE p", 2),
        ("BEGIN; SELECT CALL, CALL WHERE false; EXPLAIN SELECT CALL; CREATE VIEW v AS SELECT CALL; SELECT CALL", 1),
        ("SELECT CASE WHEN sum(range) > 1 THEN CALL || max(range) END FROM range(4) GROUP BY range % 4", 2),
        ("SELECT if(range = 1, CALL, (SELECT 'a')), coalesce((SELECT CALL), 'a') FROM range(3)", 2),
        ("SELECT range % 2 AS k, count(*), CALL FROM range(6) GROUP BY k", 2),
        ("SELECT CALL AS r, count(*) FROM t GROUP BY r", 3),
        ("SELECT CASE WHEN NOT matched THEN CALL END FROM (SELECT n = 1 AS matched FROM t)", 2),
        ("MERGE INTO keyed USING t USING (n) WHEN NOT MATCHED THEN INSERT VALUES (t.n, '') RETURNING CALL", 2),
        ("UPDATE keyed SET r = CALL WHERE EXISTS (FROM u WHERE k >= n)", 1),
        ("DELETE FROM t WHERE n = 1; ALTER TABLE t ADD r TEXT DEFAULT CALL", 2),
        ("FROM t, json_each(to_json([CALL, n::TEXT])) WHERE n = 1", 1),
        ("CREATE VIEW v AS (WITH s AS (SELECT CALL FROM t) FROM s); CREATE TEMP VIEW w AS (FROM v); (FROM w)", 3),
        ("CREATE TEMP MACRO f() AS TABLE (FROM (SELECT CALL)); FROM f()", 1),
        ("SELECT CASE WHEN n = 1 THEN mcp_call_tool('m', 'do', {'n': n IN (SELECT k FROM u)}) END FROM t", 1),
        ("SELECT unnest(mcp_call_tool_json('m', 'do')->'$.content[*]'), unnest((CALL).split('o'))", 2),
        ("CREATE VIEW v AS SELECT unnest(mcp_call_tool_json('m', 'do')->>'$.content[*].text'); FROM v", 1),
        ("SELECT unnest(json_extract(mcp_call_tool_json('m', 'do'), '$.content[*]'))", 1),
        ("SELECT range % 2, max(CALL) FROM range(3) GROUP BY ALL", 3),
        ("MERGE INTO u USING (SELECT CALL AS r FROM t) ON r = s WHEN NOT MATCHED THEN INSERT (s) VALUES (r)", 3),
        ("INSERT INTO keyed SELECT n, CALL FROM t ANTI JOIN keyed USING (n) ON CONFLICT DO UPDATE SET r = ''", 2),
        ("INSERT INTO main.sink (n, r) (SELECT n, r FROM (SELECT n, CALL AS r FROM t))", 3),
        ("(FROM (SELECT CALL FROM t)) UNION ALL (SELECT '')", 3),
        ("SELECT CALL::TEXT r, n AS offset, n AS from FROM t ORDER BY r LIMIT 1", 3),
        ("SELECT n, CALL FROM t ORDER BY #2 LIMIT 1; SELECT CALL FROM t ORDER BY n LIMIT ALL", 6),
        ("SELECT mcp_call_tool('m', 'do', struct_pack(*columns(*))) FROM u", 3),
        ("CREATE TEMP MACRO f() AS CASE WHEN CALL = '' THEN 1 WHEN CALL = '' THEN 2 END; SELECT f()", 2),
        (
            "CREATE VIEW v AS SELECT n, CALL FROM t; DROP VIEW v; CREATE TABLE v AS SELECT 1 AS n;"
            " CREATE MACRO send() AS CALL; SELECT send() FROM t WHERE n NOT IN (FROM v)",
            2,
        ),
        ("CREATE VIEW v AS SELECT n, 'x'::INT + n AS bad FROM t; SELECT CALL FROM v", 3),
        ("CREATE VIEW v AS SELECT n, CALL FROM t; SELECT CALL FROM v", 6),
        (
            "FROM (SELECT n, 1 r FROM (SELECT n, CALL FROM t)) QUALIFY row_number() OVER (PARTITION BY n ORDER BY r)=1",
            3,
        ),
        ("SELECT list_transform([1, 2], lambda x: CALL), mcp_call_tool('m', 'do', {'text': (SELECT CALL)})", 4),
        ("ALTER TABLE t ADD r TEXT DEFAULT CALL; DELETE FROM t RETURNING CALL", 6),
        ("WITH t AS NOT MATERIALIZED (SELECT 1 AS n) SELECT CALL FROM t a, t b", 1),
        ("WITH t AS NOT MATERIALIZED (SELECT CALL AS r) SELECT 1, t.r FROM t", 1),
        ("WITH s AS (SELECT CALL), t AS NOT MATERIALIZED (SELECT 1) FROM s, t a, t b", 1),
        ("WITH RECURSIVE c(i, r) AS (SELECT 0, CALL UNION ALL SELECT i + 1, CALL FROM c WHERE i < 2) FROM c", 3),
        (
            "WITH RECURSIVE s AS MATERIALIZED (SELECT CALL AS r),"
            " c(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM c, s WHERE i < 3 AND r != '') FROM c",
            1,
        ),
        ("WITH s AS (SELECT CALL AS r) SELECT (SELECT max(r) FROM s WHERE length(r) > range) FROM range(3)", 1),
        (
            "CREATE TEMP MACRO send() AS CALL; SELECT send() FROM range(5) WHERE range IN (FROM t UNION FROM range(1))",
            3,
        ),
        ("FROM range(2) JOIN (SELECT CALL AS r) ON r != ''", 1),
        ("CREATE VIEW v AS SELECT unnest([CALL, CALL]), unnest(to_json([CALL])::VARCHAR[]); FROM x: v", 3),
        ("CREATE VIEW v AS SELECT CALL AS r; SELECT CALL, r FROM (v CROSS JOIN range(1))", 2),
        ("FROM range(1), unnest(json_extract(to_json([CALL]), '$[*]'))", 1),
    ],
)
def test_one_call_for_each_row(served, database, query, calls):
    database.execute(queries.SETUP)
    run(database, query)
    assert len(served.called()) == calls


@pytest.mark.parametrize("call", ["mcp_call_tool('m', 'do')", "send('do')"])
def test_a_query_that_would_repeat_a_call_makes_none(served, database, call):
    database.execute("CREATE MACRO send(tool) AS mcp_call_tool('m', tool)")
    for query in (
        "SELECT CALL, 'é', \"NullIf\" (upper(CALL), '')",
        "SELECT (CALL).upper().split_part(',', 1)",
        "SELECT CALL.nullif('')",
        "SELECT json_group_array(CALL)",
        "SELECT CASE CALL WHEN CASE WHEN true THEN 'a' END THEN 1 WHEN 'b' THEN 2 END",
        'SELECT unnest(from_json(to_json({a: CALL, b: 1}), \'{"a": "VARCHAR", "b": "INT"}\'))',
        "PIVOT (SELECT CALL AS k, 1 AS v) ON k USING sum(v)",
        "EXPLAIN FROM read_csv(CALL)",
        "DESCRIBE FROM range(length(CALL))",
        "SELECT unnest([{a: CALL, b: 1}][1])",
        "SELECT CALL || columns(*) FROM (SELECT 'a' AS a, 'b' AS b)",
        "SELECT CALL > ANY (SELECT range::VARCHAR FROM range(2)) FROM range(2)",
        "WITH t AS NOT MATERIALIZED (SELECT CALL) FROM t a, t b",
        "CREATE VIEW v AS WITH t AS NOT MATERIALIZED (SELECT CALL) FROM t a, t b; FROM v",
        "WITH t AS NOT MATERIALIZED (SELECT CALL) FROM (t a CROSS JOIN range(1)), t b",
        "WITH t AS NOT MATERIALIZED (SELECT CALL) FROM t UNION ALL FROM query_table('t')",
        "WITH unused AS (SELECT CALL) SELECT CALL > ANY (SELECT 'a')",
        "WITH RECURSIVE s AS (SELECT CALL), c(i) AS (SELECT 0 UNION SELECT i + 1 FROM c, s WHERE i < 3) FROM c, s",
        "WITH RECURSIVE c(i) AS (SELECT 0 UNION SELECT i + 1 FROM c, (SELECT CALL r) WHERE r > '' AND i < 3) FROM c",
        "SELECT (SELECT max(r) FROM (SELECT CALL AS r) WHERE length(r) > range) FROM range(3)",
        "CREATE VIEW w AS FROM range(length(CALL))",
        "PREPARE p AS FROM range(length(CALL))",
        "CREATE RECURSIVE VIEW w(i) AS FROM range(length(CALL)) UNION FROM w",
        "WITH t(r) AS NOT MATERIALIZED (SELECT CALL) FROM t UNION ALL FROM t",
    ):
        with pytest.raises(duckdb.Error, match="so nothing was called"):
            database.execute(query.replace("CALL", call)).fetchall()
    with pytest.raises(duckdb.Error):
        database.sql("FROM range(length(mcp_call_tool('m', 'do')))").fetchall()
    assert served.called() == []


@pytest.mark.parametrize("temp", ["", "TEMP"])
@pytest.mark.parametrize(
    "query",
    [
        "CREATE TEMP VIEW v AS SELECT nullif(CALL, '') AS r; FROM v",
        "CREATE TEMP VIEW v AS SELECT nullif(CALL, '') AS r; SELECT CALL, CALL, v.r, v FROM v",
        "CREATE TEMP VIEW v AS SELECT CALL AS r; FROM v AS a, v AS b",
        "CREATE TEMP MACRO m() AS CASE CALL WHEN 'a' THEN 1 WHEN 'b' THEN 2 END; SELECT m()",
        "CREATE TEMP VIEW v AS SELECT CALL AS r; SELECT (SELECT max(r) FROM v WHERE length(r) > range) FROM range(3)",
        "CREATE TEMP VIEW v AS SELECT CALL AS r; FROM range(3), (SELECT max(r) FROM v WHERE length(r) > range)",
        "CREATE TEMP VIEW v AS SELECT CALL AS r; WITH RECURSIVE c(i) AS (SELECT '' UNION SELECT r FROM c, v) FROM c",
        "CREATE TEMP VIEW v AS SELECT CALL; CREATE MACRO w(x) AS x || x; SELECT w(CALL), v FROM (SELECT 1 AS v)",
        "CREATE TEMP MACRO w(x) AS x || x; WITH a AS (SELECT CALL), b AS (FROM a) SELECT w(CALL) AS mcp_call_tool",
        "CREATE TEMP MACRO twice(x) AS x || x; SELECT twice(CALL)",
        "CREATE TEMP MACRO t() AS TABLE SELECT split_part(CALL, ',', 1); FROM t()",
        "CREATE TEMP MACRO m() AS nullif(CALL, ''); PREPARE p AS SELECT m(); SELECT CALL WHERE false; EXECUTE p",
        "CREATE TEMP MACRO m() AS nullif(CALL, ''); FROM query('SELECT m()')",
    ],
)
def test_a_copy_that_the_text_does_not_show_makes_no_call(served, database, query, temp):
    with pytest.raises(duckdb.Error, match="so nothing was called"):
        database.execute(query.replace("TEMP", temp).replace("CALL", "mcp_call_tool('m', 'do', {'text': uuid()})"))
        database.fetchall()
    assert served.called() == []


def test_the_argument_of_a_table_function_counts_as_a_call(served, database):
    query = "SELECT max(CALL) AS r FROM range(length(CALL) - 1)".replace("CALL", "mcp_call_tool('m', 'do')")
    database.execute(query).fetchall()
    assert len(served.called()) == 2
    with pytest.raises(duckdb.Error, match="nothing more was called"):
        database.execute(f"{query} HAVING r != ''").fetchall()
    assert len(served.called()) == 3


def test_calls_are_counted_for_each_plan_of_each_thread(served, database):
    database.execute("CREATE MACRO send(n) AS mcp_call_tool('m', 'do', {'n': n})")
    copied = database.sql("SELECT nullif(send(0), '')")
    with pytest.raises(duckdb.Error, match="planned 2 calls"):
        database.execute("FROM copied").fetchall()
    del copied

    def work(cursor):
        with cursor:
            register(cursor)
            cursor.executemany("SELECT send(?), send(?)", [[n, n] for n in range(5)]).fetchall()
            cursor.sql("SELECT 1 AS n").project("send(n), send(n)").fetchall()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [database.cursor() for _ in range(8)]))
    assert len(served.called()) == 8 * 12


def test_a_prepared_copy_is_refused_once_its_plan_is_forgotten_too(served, database, monkeypatch):
    monkeypatch.setattr("ninep_mcp.duckdb.guard.plans.MAX_PLANS", 2)
    database.execute("PREPARE p AS SELECT mcp_call_tool('m', 'do') > ANY (SELECT 'a')")
    for reason in ("has copied a call", "PREPARE it again"):
        with pytest.raises(duckdb.Error, match=reason):
            database.execute("EXECUTE p").fetchall()
        database.execute("EXPLAIN SELECT mcp_call_tool('m', 'do');" * 2)
    assert served.called() == []


def test_an_older_duckdb_makes_no_call(served, database, monkeypatch):
    monkeypatch.setattr(duckdb, "__version__", "1.5.6")
    with pytest.raises(duckdb.Error, match=r"before 2\.0"):
        database.execute("SELECT mcp_call_tool('m', 'do')").fetchall()
    assert served.called() == []


@pytest.mark.parametrize("temp", ["", "TEMP"])
@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (
            "CREATE TEMP VIEW v AS SELECT n, CALL AS r FROM t; CREATE TEMP MACRO f(x) AS TABLE FROM v WHERE n <= x;"
            " FROM t, f(t.n)",
            "f may repeat, for each row beside it",
        ),
        (
            "CREATE TEMP MACRO f(x) AS TABLE FROM (SELECT n, CALL FROM t) WHERE n <= x; FROM t CROSS JOIN main.f(n)",
            "f may repeat, for each row beside it",
        ),
        ("CREATE TEMP MACRO f(x) AS (SELECT max(k) FROM u WHERE s = x); SELECT f(CALL)", "f may repeat the call"),
        ("CREATE TEMP MACRO f(x) AS [x FOR e IN [1, 2]]; SELECT (CALL).f()", "f may repeat the call"),
        ("CREATE TEMP MACRO f(x) AS TABLE SELECT x FROM u; FROM f(CALL)", "f may repeat the call"),
        ("CREATE TEMP VIEW v AS WITH s AS NOT MATERIALIZED (SELECT CALL) FROM s a, s b", "s is NOT MATERIALIZED"),
        (
            "CREATE TEMP MACRO f(x) AS TABLE FROM query_table(x);"
            " WITH s AS NOT MATERIALIZED (SELECT CALL) FROM s, f('s')",
            "s is NOT MATERIALIZED",
        ),
        ("WITH s AS NOT MATERIALIZED (SELECT CALL), w AS (FROM s) FROM w a, w b", "s is NOT MATERIALIZED"),
        ("WITH s AS NOT MATERIALIZED (SELECT CALL AS r FROM t) FROM s, unnest([r, r])", "s is NOT MATERIALIZED"),
        ("WITH s AS NOT MATERIALIZED (SELECT CALL AS r) SELECT (SELECT max(r || k) FROM u) FROM s", "s is NOT MAT"),
        (
            "CREATE TEMP MACRO f(x) AS (SELECT max(k) FROM u WHERE s < x); CREATE MACRO g(x) AS f(x);"
            " WITH s AS NOT MATERIALIZED (SELECT CALL AS r FROM t) SELECT g(r) FROM s",
            "s is NOT MATERIALIZED",
        ),
        ("PREPARE p AS FROM u, (FROM (SELECT n, CALL FROM t) WHERE n <= k)", "a subquery that may depend"),
        ("CREATE TEMP TABLE d(r TEXT DEFAULT CALL); INSERT INTO d DEFAULT VALUES", "1 call where 0 can be read"),
        ("PREPARE p AS SELECT CALL FROM range($1); EXECUTE p(2)", "1 call where 0 can be read"),
        ("CREATE TEMP VIEW v AS SELECT CALL; FROM query_table('v')", "1 call where 0 can be read"),
        ("SELECT CALL FROM t ORDER BY n DESC LIMIT 1", "ORDER BY with LIMIT .* choose the rows first"),
        ("CREATE TEMP MACRO f() AS CALL; FROM t SELECT n, f() ORDER BY 1 FETCH FIRST 1 ROWS ONLY", "ORDER BY with"),
        ("CREATE TEMP VIEW v AS SELECT upper(CALL) FROM t LIMIT 1 OFFSET 1", "OFFSET would discard"),
        ("SELECT 1, n || CALL || n FROM t ORDER BY n, n % 2 LIMIT 1", "ORDER BY with LIMIT"),
        ("SELECT DISTINCT ON (n % 2) CALL FROM t", "DISTINCT ON would discard"),
    ],
)
def test_a_refusal_names_its_cause(served, database, query, reason, temp):
    database.execute(queries.SETUP)
    with pytest.raises(duckdb.Error, match=reason):
        run(database, query.replace("TEMP", temp))
    assert served.called() == []


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("MERGE INTO keyed USING t USING (n) WHEN NOT MATCHED THEN INSERT VALUES (t.n, CALL)", "condition of MERGE"),
        ("INSERT INTO keyed VALUES (7, '') ON CONFLICT DO UPDATE SET r = CALL", "condition of ON CONFLICT"),
        ("SELECT list(CALL) FILTER (WHERE n = 1) FROM t", "condition of FILTER"),
        ("SELECT [CALL FOR e IN [1, 2] IF e = 2]", "condition of a list comprehension"),
        ("SELECT CASE WHEN n = 1 THEN (SELECT CALL) END FROM t", "whichever branch CASE"),
        ("SELECT CASE WHEN n = 1 THEN CALL IN (SELECT s FROM u) END FROM t", "whichever branch CASE"),
        ("SELECT if(count(*) > 9, max(CALL), '') FROM t", "whichever branch IF"),
        ("CREATE MACRO f() AS (SELECT CALL); SELECT coalesce(s, f()) FROM u", "whichever branch COALESCE"),
        ("SELECT n, count(*), CALL FROM t, u GROUP BY ALL", "GROUP BY"),
        ("SELECT n, count(*), CALL FROM t, u GROUP BY 1, 3", "GROUP BY"),
        ("SELECT DISTINCT n, unnest([CALL]) FROM t, u", "DISTINCT would discard"),
        ("CREATE MACRO f() AS (SELECT CALL); SELECT DISTINCT n, f() FROM t, u", "DISTINCT would discard"),
        ("UPDATE keyed SET r = CALL FROM u WHERE k >= n", "UPDATE with FROM"),
        ("FROM t, json_each(to_json([CALL, n::TEXT])) WHERE n NOT IN (SELECT n FROM keyed)", "a subquery in WHERE"),
        ("FROM t, LATERAL (SELECT CALL, n AS m) WHERE n > (SELECT max(n) FROM keyed)", "a subquery in WHERE"),
        ("CREATE MACRO f(x) AS TABLE SELECT CALL, x m; FROM t, f(n) WHERE n IN (SELECT 1)", "a subquery in WHERE"),
        ("ALTER TABLE t ALTER n TYPE TEXT USING CALL", "ALTER with USING"),
        ("SELECT *, CALL FROM u ORDER BY 2 LIMIT 1", "ORDER BY with LIMIT"),
        ("SELECT n, CALL FROM t ORDER BY ALL LIMIT 1", "ORDER BY with LIMIT"),
        ("SELECT n, CALL r FROM t ORDER BY n DESC, r LIMIT 1", "ORDER BY with LIMIT"),
        ("SELECT CALL AS t FROM t ORDER BY t.n LIMIT 1", "ORDER BY with LIMIT"),
        ("CREATE MACRO f(x) AS (SELECT max(r) FROM v WHERE n <= x); SELECT f(k) FROM u", "a subquery that may depend"),
        ("CREATE MACRO f(x) AS TABLE FROM v WHERE n <= x; FROM u, f(x := k::INT)", "f may repeat"),
        ("SELECT DISTINCT n, CALL FROM t, u", "DISTINCT would discard"),
        ("SELECT CALL FROM t ORDER BY coalesce(n, 1) LIMIT 1", "ORDER BY with LIMIT"),
        ("SELECT CALL, n AS end, CASE WHEN true THEN .5 END AS from FROM t ORDER BY n LIMIT 1", "ORDER BY with LIMIT"),
        ("SELECT CALL FROM t LIMIT 34%", "not a constant number"),
        ("SELECT CALL FROM t LIMIT (SELECT 1)", "not a constant number"),
        ("FROM u JOIN v APPROX NEAREST 1 BY DISTANCE abs(n - k)", "NEAREST"),
        ("FROM u, (v JOIN unnest([k, k + 1]) z(x) ON x = n)", "a subquery that may depend"),
        ("FROM u, LATERAL ((SELECT 1, '') UNION ALL (FROM v WHERE n <= k))", "a subquery that may depend"),
        ("SELECT k IN ((SELECT 1) UNION (SELECT n FROM v WHERE n <= k)) FROM u", "a subquery that may depend"),
        ("FROM u, LATERAL (UNPIVOT (FROM v WHERE n <= k) ON r)", "a subquery that may depend"),
        ("FROM u, LATERAL (SELECT n AS end, r FROM v WHERE n <= k)", "a subquery that may depend"),
        (
            "SELECT (WITH s AS MATERIALIZED (SELECT n, CALL r FROM t) SELECT max(r) FROM s WHERE n <= k) FROM u",
            "a subquery that may depend",
        ),
        (
            "WITH RECURSIVE c(i) AS (SELECT 0 UNION SELECT i + 1 FROM c WHERE i IN (FROM t WHERE CALL = 'do')) FROM c",
            "each step of c",
        ),
        ("EXPLAIN (ANALYZE false) FROM range(length(CALL))", "EXPLAIN would"),
        ("FROM (DESCRIBE FROM range(length(CALL)))", "DESCRIBE would"),
        ("PRAGMA disable_optimizer; SELECT CALL", "without its optimizer"),
        ("SET disabled_optimizers = 'top_n,expression_rewriter'; SELECT CALL", "without its optimizer"),
    ],
)
def test_more_calls_than_a_query_seems_to_ask_for(served, database, query, reason):
    run(database, queries.SETUP + "CREATE VIEW v AS SELECT n, CALL AS r FROM t")
    with pytest.raises(duckdb.Error, match=reason):
        run(database, query)
    assert served.called() == []


def test_random_queries(served):
    """MCPFS_SQL_QUERIES draws more of them."""
    ran, total = 0, int(os.environ.get("MCPFS_SQL_QUERIES", 150))
    for seed in range(total):
        statements, expected = queries.draw(random.Random(seed)), [0, 1, 2]
        with duckdb.connect() as database:
            register(database, address=served.socket)
            try:
                database.execute(queries.SETUP + ";".join(statements)).fetchall()
            except duckdb.Error as error:
                assert "Python exception" not in str(error) or "so nothing was called" in str(error), statements
                expected = []
        assert sorted(call["n"] for call in served.called()[3 * ran :]) == expected, statements
        ran += bool(expected)
    assert ran > total / 4


def test_executemany_with_a_call_as_the_argument_of_a_table_function(served, database):
    query = "SELECT $1, value FROM {} json_each(mcp_call_tool_json('m', 'do', {{'n': {}}}))"
    with pytest.raises(duckdb.Error, match="once too often"):
        database.executemany(query.format("", 1), [[1]])
    database.executemany(query.format("", "$1"), [[1], [2]]).fetchall()
    database.executemany(query.format("range(3, 4),", "range"), [[1]]).fetchall()
    assert served.called() == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_relations(served, database):
    rows = pandas.DataFrame({"n": range(3)})
    sent = database.from_df(rows).project("n, mcp_call_tool('m', 'do', {'n': n}) AS r")
    run(database, "CREATE VIEW stored AS SELECT CALL")
    for use, reason in (
        (lambda: len(sent), "shape"),
        (lambda: len(database.view("stored")), "shape"),
        (lambda: sent.shape, "shape"),
        (lambda: sent.union(sent).fetchall(), "NOT MATERIALIZED"),
    ):
        with pytest.raises(duckdb.Error, match=reason):
            use()
    with pytest.raises(duckdb.Error, match="1 call where 0 can be read"):
        database.sql("FROM sent").fetchall()
    assert served.called() == []
    assert len(sent.limit(2).df()) == len(served.called()) == 2
    sent.project("n, split_part(r, 'o', 1) AS r").join(database.from_df(rows), "n").order("n").create("kept")
    assert database.table("kept").fetchall() == [(0, "d"), (1, "d"), (2, "d")] and len(served.called()) == 2 + 3
    results = sent.materialize()
    assert len(database.sql("FROM results a, results b")) == len(results) ** 2 == 9 and len(served.called()) == 8


def test_a_definition_belongs_to_its_connection_and_may_be_forgotten(served, database, monkeypatch):
    monkeypatch.setattr("ninep_mcp.duckdb.guard.definitions.MAX_REMEMBERED", 2)
    register(other := database.cursor())
    run(database, "CREATE TEMP VIEW v AS SELECT CALL, CALL")
    run(other, "CREATE TEMP VIEW v AS SELECT CALL")
    assert run(database, "FROM v") == [("do", "do")]
    run(other, "CREATE TEMP VIEW w AS SELECT CALL")
    with pytest.raises(duckdb.Error, match="2 calls where 0 can be read"):
        run(database, "FROM v")
    assert len(served.called()) == 2


@pytest.mark.parametrize("own", ["", "top_n", "unused_columns"])
@pytest.mark.parametrize(
    "query",
    ["FROM (SELECT CALL)", "FROM (SELECT CALL) WHERE false", "PREPARE p AS FROM (SELECT CALL)", "SELECT [CALL], x"],
)
def test_the_optimizers_are_left_as_they_were(database, own, query):
    database.execute("SET disabled_optimizers = ?", [own])
    with suppress(duckdb.BinderException):
        run(database, query)
    eventually(lambda: run(database, "SELECT current_setting('disabled_optimizers')") == [(own,)])


def test_a_setting_made_meanwhile_stays(database):
    def change() -> int:
        other.execute("SET disabled_optimizers = 'top_n,unused_columns'")
        return 0

    other = database.cursor()
    database.create_function("change", change)
    run(database, "FROM (SELECT CALL, change())")
    assert run(database, "SELECT current_setting('disabled_optimizers')") == [("unused_columns,top_n",)]


def test_one_threads_call_does_not_let_anothers_be_dropped(served, database):
    """The first query is held up in its optimizer while the second runs."""
    register(other := database.cursor())

    def meanwhile() -> int:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run, other, "FROM (SELECT CALL)").result()
        time.sleep(0.1)
        return 0

    database.create_function("meanwhile", meanwhile)
    run(database, "SELECT count(*) FROM (SELECT CALL, meanwhile() FROM range(3))")
    assert len(served.called()) == 4


def test_a_locked_configuration(served, database):
    database.execute("SET lock_configuration = true")
    with pytest.raises(duckdb.Error, match="SET allowed_configs"):
        run(database, "SELECT count(*) FROM (SELECT CALL)")
    run(database, "SELECT CALL")
    with duckdb.connect() as allowing:
        allowing.execute("SET allowed_configs = ['disabled_optimizers']; SET lock_configuration = true")
        register(allowing, address=served.socket)
        run(allowing, "SELECT count(*) FROM (SELECT CALL)")
    assert len(served.called()) == 2
