"""The Python client, fsspec and DuckDB."""

import errno
import gc
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import fsspec
import pandas
import polars
import pyarrow.parquet
import pytest
from remote import free_port, listening
from rig import SERVERS, alive, eventually, fails

from ninep_mcp.client import CallError, connect
from ninep_mcp.duckdb import attach, detach, register

WORKSPACE = [sys.executable, str(SERVERS / "workspace.py")]


@pytest.fixture
def home(rig, monkeypatch):
    """This process is the user now."""
    for name in [
        name for name in os.environ if name.startswith(("XDG_", "MCPFS_")) or name in ("NAMESPACE", "DISPLAY")
    ]:
        monkeypatch.delenv(name)
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    return rig


@pytest.fixture
def workspace(home):
    return home.serve(
        {"workspace": {"command": WORKSPACE}, "@s/w": {"command": WORKSPACE}, "dead": {"command": "false"}}
    )


@pytest.fixture
def database():
    with duckdb.connect() as connection:
        yield connection


def test_the_client(home):
    home.configure({"@a/m": home.mock({"resources": {"x://a": [{"blob": "AP8="}]}})}, "views: {ci: {allow: '*/echo'}}")
    with connect() as client, connect(view="ci") as narrow:
        assert (client.servers(), [tool["name"] for tool in narrow.tools("@a/m")]) == (["@a/m"], ["echo"])
        assert (client.resources("@a/m"), client.read("@a/m", "x://a")) == ([{"uri": "x://a"}], b"\0\xff")
        assert client.call("@a/m", "do").json == {"content": [{"type": "text", "text": "do"}]}
        with ThreadPoolExecutor(20) as pool:
            texts = pool.map(lambda n: client.call("@a/m", "do", {"text": str(n), "meet": 20}).text, range(100))
            assert list(texts) == [f"{n}\n" for n in range(100)]
        for tool, arguments, number, status in [
            ("do", {"result": {"isError": True}}, errno.EIO, 1),
            ("do", "[1]", errno.EINVAL, 2),
            ("do", {"x": object()}, errno.EINVAL, 2),
            ("nothing", {}, errno.ENOENT, 2),
            ("do", {"crash": 1}, errno.EIO, 4),
        ]:
            with pytest.raises(CallError, match=f"@a/m/{tool}: ") as caught:
                client.call("@a/m", tool, arguments)
            error = pickle.loads(pickle.dumps(caught.value))
            assert (error.errno, error.status, str(error)) == (number, status, caught.value.message)
        with fails(errno.ENOENT, "@a/m: x://b"):
            client.read("@a/m", "x://b")
        home.run("stop")
        assert client.call("@a/m", "echo", '{"text": "again"}').text == "again\n"


def test_an_interrupted_call_is_cancelled_and_nothing_is_patched(served):
    program = """if True:
        import signal, sys, ninep_mcp.client, ninep_mcp.duckdb
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            ninep_mcp.client.connect().call("m", "do", {"sleep": 60})
        except KeyboardInterrupt:
            sys.exit("gevent" in sys.modules)
    """
    caller = subprocess.Popen([sys.executable, "-c", program], env=served.env)
    eventually(served.called)
    caller.send_signal(signal.SIGINT)
    assert caller.wait() == 0 and eventually(lambda: served.journal("cancel"))


def test_fsspec(workspace):
    files = fsspec.filesystem("mcp")
    assert files.ls("mcp://", detail=False) == ["@s/w", "dead", "workspace"]
    assert (
        files.ls("mcp://@s/w/file:///parts/deep")[0].items()
        >= {"name": "@s/w/file:///parts/deep/c.csv", "size": 5}.items()
    )
    assert [
        len(files.glob(f"mcp://@s/w/{each}")) for each in ("file:///parts/*.csv", "file:///**/[!a].csv", "*.x")
    ] == [2, 2, 0]
    assert (files.isdir("@s/w/file:///parts"), files.exists("@s/w/file:///none"), files.isdir("nobody")) == (
        True,
        False,
        False,
    )
    assert (
        files.cat_file("@s/w/file:///data.parquet", -4) == files.cat_file("@s/w/file:///data.parquet", 0, 4) == b"PAR1"
    )
    assert pandas.read_csv("mcp://@s/w/file:///data.csv").to_dict("list") == {"n": [1, 2], "name": ["é", "b"]}
    assert pandas.read_csv("mcp://@s/w/odd://a//b%2F/?q=[1]").n[0] == 5
    assert pandas.read_parquet("mcp://@s/w/file:///data.parquet").n.sum() == 4950
    assert polars.read_csv("mcp://@s/w/file:///data.csv", use_pyarrow=True)["n"].sum() == 3
    assert polars.read_parquet("mcp://@s/w/file:///data.parquet", use_pyarrow=True).height == 100
    with fsspec.open("mcp://@s/w/file:///data.csv") as file:
        assert polars.read_csv(file)["n"].sum() == 3
    with fsspec.open("mcp://@s/w/file:///data.parquet") as file:
        assert polars.read_parquet(file).height == 100
    assert pyarrow.parquet.read_table("@s/w/file:///data.parquet", filesystem=files).num_rows == 100
    with pytest.raises(OSError, match="can only be read"):
        files.open("@s/w/file:///data.csv", "wb")
    with pytest.raises(FileNotFoundError, match=r"@s/w: file:///none\.csv"):
        pandas.read_csv("mcp://@s/w/file:///none.csv")


def check_the_three_queries(database):
    def rows(query):
        return database.execute(query).fetchall()

    assert rows("SELECT * FROM read_csv('mcp://workspace/file:///data.csv');") == [(1, "é"), (2, "b")]
    assert rows("SELECT * FROM read_json('mcp://workspace/resource://reports/daily.json');") == [(10,), (20,)]
    assert rows("SELECT mcp_call_tool('workspace', 'search_files', {'pattern': '*.py'});") == [("a.py",)]
    return rows


def test_duckdb(workspace, database):
    register(database)
    rows = check_the_three_queries(database)
    assert rows("SELECT sum(n) FROM read_parquet('mcp://@s/w/file:///data.parquet')") == [(4950,)]
    assert rows("SELECT sum(n) FROM read_csv('mcp://workspace/file:///parts/*.csv')") == [(30,)]
    assert rows("""SELECT mcp_call_tool('workspace', 'search_files', '{"pattern": "*.txt"}')""") == [("b.txt",)]
    assert rows("SELECT mcp_call_tool_json('workspace', 'count_searches')->>'$.structuredContent.result'") == [("2",)]
    assert rows("SELECT mcp_get_prompt('workspace', 'greet', {'name': 'Al'})") == [("user: Greet Al.",)]
    assert rows("SELECT name FROM mcp_list_tools('workspace') WHERE input_schema->>'$.required[0]' = 'pattern'") == [
        ("search_files",)
    ]
    assert rows("SELECT url FROM mcp_list_resources('@s/w') LIMIT 1") == [("mcp://@s/w/file:///data.csv",)]
    for url in ("mcp://workspace/file:///none.csv", "mcp://dead/file:///data.csv"):
        with pytest.raises((duckdb.Error, OSError), match=url):
            rows(f"SELECT * FROM read_csv('{url}')")


@pytest.mark.parametrize(
    ("query", "calls"),
    [
        ("SELECT CALL FROM range(5)", 5),
        ("SELECT CALL, CALL", 2),
        ("SELECT * FROM (SELECT CALL AS r FROM range(3)) WHERE r = 'do' AND r != 'x' ORDER BY r", 3),
        ("WITH t AS (SELECT CALL AS r FROM range(3)) SELECT * FROM t a, t b", 3),
        ("SELECT count(r) FROM (SELECT CALL AS r FROM range(4))", 4),
        ("SET disabled_optimizers = 'unused_columns'; SELECT count(*) FROM (SELECT CALL FROM range(4))", 4),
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
        ("PRAGMA disable_optimizer; SELECT CALL FROM (SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3)", 3),
        ("SELECT list_transform([1, 2], lambda x: CALL), mcp_call_tool('m', 'do', {'text': (SELECT CALL)})", 4),
        ("CREATE TABLE t(r TEXT DEFAULT CALL); INSERT INTO t DEFAULT VALUES; DELETE FROM t RETURNING CALL", 2),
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
            "CREATE TEMP MACRO send() AS CALL; CREATE TABLE t AS FROM range(2);"
            " SELECT send() FROM range(3) WHERE range IN (FROM t UNION FROM range(1))",
            2,
        ),
        ("FROM range(2) JOIN (SELECT CALL AS r) ON r != ''", 1),
        ("CREATE VIEW v AS SELECT unnest([CALL, CALL]), unnest(to_json([CALL])::VARCHAR[]); FROM x: v", 3),
        ("CREATE VIEW v AS SELECT CALL AS r; SELECT CALL, r FROM (v CROSS JOIN range(1))", 2),
        ("FROM range(1), unnest(json_extract(to_json([CALL]), '$[*]'))", 1),
    ],
)
def test_one_call_for_each_row(home, database, query, calls):
    register(database, address=home.serve().socket)
    database.execute(query.replace("CALL", "mcp_call_tool('m', 'do', {'n': 1})")).fetchall()
    assert len(home.called()) == calls


@pytest.mark.parametrize("call", ["mcp_call_tool('m', 'do')", "send('do')"])
def test_a_query_that_would_repeat_a_call_makes_none(served, database, call):
    register(database, address=served.socket)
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
    register(database, address=served.socket)
    with pytest.raises(duckdb.Error, match="so nothing was called"):
        database.execute(query.replace("TEMP", temp).replace("CALL", "mcp_call_tool('m', 'do', {'text': uuid()})"))
        database.fetchall()
    assert served.called() == []


def test_the_argument_of_a_table_function_counts_as_a_call(served, database):
    register(database, address=served.socket)
    query = "SELECT max(CALL) AS r FROM range(length(CALL) - 1)".replace("CALL", "mcp_call_tool('m', 'do')")
    database.execute(query).fetchall()
    assert len(served.called()) == 2
    with pytest.raises(duckdb.Error, match="nothing more was called"):
        database.execute(f"{query} HAVING r != ''").fetchall()
    assert len(served.called()) == 3


def test_calls_are_counted_for_each_plan_of_each_thread(served, database):
    register(database, address=served.socket)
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
    monkeypatch.setattr("ninep_mcp.repeats.plans.MAX_PLANS", 2)
    register(database, address=served.socket)
    database.execute("PREPARE p AS SELECT nullif(mcp_call_tool('m', 'do'), '')")
    for reason in ("planned 2 calls", "PREPARE it again"):
        with pytest.raises(duckdb.Error, match=reason):
            database.execute("EXECUTE p").fetchall()
        database.execute("EXPLAIN SELECT mcp_call_tool('m', 'do');" * 2)
    assert served.called() == []


def test_an_older_duckdb_makes_no_call(served, database, monkeypatch):
    monkeypatch.setattr(duckdb, "__version__", "1.5.6")
    register(database, address=served.socket)
    with pytest.raises(duckdb.Error, match=r"before 2\.0"):
        database.execute("SELECT mcp_call_tool('m', 'do')").fetchall()
    assert served.called() == []


def test_closing_the_first_connection_leaves_the_others_working(served, tmp_path):
    program = f"""if True:
        import duckdb, gc
        from ninep_mcp.duckdb import register
        first, early, late = (duckdb.connect({str(tmp_path / "a.duckdb")!r}) for _ in range(3))
        register(first, address={served.socket!r})
        register(early)
        first.close()
        gc.collect()
        register(late)
        for each in (early, late):
            each.execute("SELECT mcp_call_tool('m', 'do')").fetchall()
    """
    subprocess.run([sys.executable, "-c", program], check=True)  # apart, as the fault is a crash
    assert len(served.called()) == 2


def test_a_dropped_connection_lets_go_of_its_database(served, tmp_path):
    connection = duckdb.connect(path := str(tmp_path / "a.duckdb"))
    register(connection, address=served.socket)
    connection.execute("CREATE MACRO send() AS mcp_call_tool('m', 'do'); SELECT send(), send()").fetchall()
    del connection
    gc.collect()
    subprocess.run([sys.executable, "-c", f"import duckdb; duckdb.connect({path!r})"], check=True)


def test_a_query_fetches_a_resource_once_and_the_next_sees_a_change(home, database):
    home.serve({"m": home.mock({"resources": {"a.csv": [{"text": "n\n1\n"}]}})})
    register(database)
    assert database.execute("FROM read_csv('mcp://m/a.csv')").fetchall() == [(1,)] and len(home.journal("read")) == 1
    home.call("m/do", {"resources": {"a.csv": [{"text": "n\n2\n"}]}})
    assert database.execute("FROM read_csv('mcp://m/a.csv')").fetchall() == [(2,)]


def test_a_url_means_that_resource_and_no_other(home, database):
    uris = ["f:///a[unlisted].csv", "f:///as.csv", "f:/gone/z.csv"]
    home.serve({"m": home.mock({"resources": {uri: [{"text": f"n\n{at}\n"}] for at, uri in enumerate(uris)}})})
    register(database)
    assert database.execute(f"FROM read_csv('mcp://m/{uris[0]}')").fetchall() == [(0,)]
    with pytest.raises((duckdb.Error, OSError), match="mcp://m/f:///gone'"):
        database.execute("FROM read_csv('mcp://m/f:///gone')")


def test_cursors_share_servers_but_not_old_content(home, database):
    (home.home / "a.csv").write_text("n\n" + "1\n" * 500_000)
    home.serve({"m": home.mock({"resources": {"f:a.csv": str(home.home / "a.csv")}})})
    register(database)
    query, cursor, other = "FROM read_csv('mcp://m/f:a.csv')", database.cursor(), database.cursor()
    assert cursor.execute(query).fetchone() == (1,)
    register(other)
    other.execute(
        "SELECT mcp_call_tool('m', 'do', ?)", ['{"resources": {"f:a.csv": [{"text": "n\\n2\\n"}]}}']
    ).fetchall()
    assert database.execute(query).fetchall() == [(2,)]


def test_with_one_thread_an_interruption_stops_the_calls(served):
    program = """if True:
        import duckdb, signal, ninep_mcp.duckdb
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ninep_mcp.duckdb.register(database := duckdb.connect())
        database.execute("SET threads = 1; CREATE TABLE t AS FROM range(8)")
        database.execute("CREATE TABLE o AS SELECT mcp_call_tool('m', 'do', {'sleep': 60, 'i': range}) FROM t")
    """
    caller = subprocess.Popen([sys.executable, "-c", program], env=served.env, stderr=subprocess.DEVNULL)
    eventually(served.called)
    caller.send_signal(signal.SIGINT)
    assert caller.wait(30) != 0 and eventually(lambda: served.journal("cancel")) and len(served.called()) == 1


def test_attach(home, database):
    command, *args = WORKSPACE
    attach(
        database,
        "workspace",
        f"stdio://{command}",
        args=args,
        timeout="30s",
        allowed_resource_schemes=["file", "resource"],
    )
    rows = check_the_three_queries(database)
    with pytest.raises((duckdb.Error, OSError), match=r"workspace: secret://key\.csv: its scheme is not allowed"):
        rows("FROM read_csv('mcp://workspace/secret://key.csv')")
    assert rows("FROM mcp_list_resources('workspace') WHERE uri LIKE 'secret%'") == []
    with fails(errno.ENOTCONN, "command not found"):
        attach(database, "other", "stdio:///no/such/server")
    pid = rows("SELECT mcp_call_tool('workspace', 'pid')")[0][0]
    detach(database, "workspace")
    assert not alive(pid)
    with listening([*WORKSPACE, str(port := free_port())], port, {}) as base:
        attach(database, "workspace", f"{base}/mcp")
        check_the_three_queries(database)
        detach(database, "workspace")
    assert sorted(os.listdir(home.home)) == ["config"] and os.listdir(home.config) == []


def test_a_private_daemon_ends_with_a_killed_process(rig):
    program = f"""if True:
        import duckdb, os, ninep_mcp.duckdb
        database = duckdb.connect()
        ninep_mcp.duckdb.attach(database, "w", "stdio://{WORKSPACE[0]}", args={WORKSPACE[1:]})
        print(database.execute("SELECT mcp_call_tool('w', 'pid')").fetchone()[0], flush=True)
        os.kill(os.getpid(), 9)
    """
    pid = int(
        subprocess.run([sys.executable, "-c", program], env={**rig.env, "TMPDIR": str(rig.home)}, stdout=-1).stdout
    )
    eventually(lambda: not alive(pid) and not [*rig.home.glob("mcpfs-private.*")])
