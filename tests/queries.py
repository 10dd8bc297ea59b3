"""Random SQL around one call on a table of three rows. Whatever is drawn, each row must be called once, or none."""

import itertools

SETUP = """
CREATE TABLE t AS SELECT range::INT AS n FROM range(3);
CREATE TABLE u AS SELECT range::INT AS k, range::VARCHAR AS s FROM range(3);
CREATE TABLE sink (n INT, r VARCHAR);
CREATE TABLE keyed (n INT PRIMARY KEY, r VARCHAR); INSERT INTO keyed VALUES (1, '');
"""
CALL = "mcp_call_tool('m', 'do', {'n': n})"

# Each gives text, and needs the value of X.
EXPRESSIONS = [
    "X",
    "upper(X)",
    "(X).lower()",
    "X || n",
    "coalesce(X, '')",
    "ifnull(X, '')",
    "if(n >= 0, X, '')",
    "nullif(X, '')",
    "split_part(X, ',', 1)",
    "list_reverse([X])[1]",
    "list_sum([length(X)])::VARCHAR",
    "array_to_string([X], ',')",
    "CASE X WHEN 'a' THEN 'b' WHEN 'c' THEN 'd' ELSE '' END",
    "CASE WHEN X = 'a' THEN 'b' ELSE '' END",
    "switch(X, MAP {'a': 'b', 'c': 'd'}, '')",
    "(X BETWEEN 'a' AND 'z')::VARCHAR",
    "(X IN ('a', 'b', 'c', 'd', 'e', 'f', 'g'))::VARCHAR",
    "(X NOT IN (SELECT s FROM u))::VARCHAR",
    "(X > ALL (SELECT s FROM u))::VARCHAR",
    "(X IS NULL)::VARCHAR",
    "(X LIKE '%')::VARCHAR",
    "starts_with(X, '')::VARCHAR",
    "((X, 1) = ('a', 1))::VARCHAR",
    "(length(X) * 0)::VARCHAR",
    "greatest(X, 'a')",
    "({'a': X, 'b': 1}).a",
    "to_json({'a': X})->>'a'",
    "(SELECT X)",
    "list_transform([X], lambda e: e || e)[1]",
    "(date_trunc('day', DATE '2020-01-01' + length(X)::INT) = DATE '2020-01-03')::VARCHAR",
]
# As the text of a macro only: here the row's one call is pasted into a query or a loop.
MACROS = [
    *EXPRESSIONS,
    "(SELECT max(s) FROM u WHERE s < X)",
    "list_transform([1, 2], lambda e: e || X)[1]",
    "[e || X FOR e IN [1, 2]][1]",
]

# Each gives the columns n and r.
SOURCES = [
    "SELECT n, X AS r FROM t",
    "SELECT n, X AS r FROM t ORDER BY r",
    "SELECT max(n) AS n, X AS r FROM t GROUP BY r",
    "SELECT n, value::VARCHAR AS r FROM t, json_each(to_json([X]))",
    "SELECT n, X AS r FROM t GROUP BY n",
    "SELECT DISTINCT ON (r) n, X AS r FROM t",
    "SELECT n, max(X) AS r FROM t GROUP BY ROLLUP (n)",
    "SELECT n, count(DISTINCT X)::VARCHAR AS r FROM t GROUP BY n",
    "SELECT n, count(X)::VARCHAR AS r FROM t GROUP BY n",
    "SELECT n, avg(length(X))::VARCHAR AS r FROM t GROUP BY n",
    "SELECT n, string_agg(X, ',' ORDER BY n) AS r FROM t GROUP BY n",
    "SELECT n, max(X) OVER (PARTITION BY n) AS r FROM t",
    "SELECT n, '' AS r FROM t WHERE X != 'z'",
    "SELECT n, '' AS r FROM t GROUP BY n HAVING X != 'z'",
    "SELECT n, '' AS r FROM t QUALIFY max(X) OVER () != 'z'",
    "SELECT n, '' AS r FROM t ORDER BY X",
    "SELECT n, X AS r FROM t JOIN u ON n = k",
    "SELECT n, r FROM t, LATERAL (SELECT X AS r)",
    "SELECT n, unnest([X]) AS r FROM t",
]

# Each reads T, which has the columns n and r, and gives the same.
READERS = [
    "FROM T",
    "SELECT n, '' AS r FROM T",
    "SELECT count(*) AS n, '' AS r FROM T",
    "FROM T WHERE r != 'z' OR r IS NULL",
    "SELECT n, r || r AS r FROM T",
    "SELECT DISTINCT n, r FROM T",
    "FROM T ORDER BY r LIMIT 2",
    "FROM T ORDER BY n LIMIT 9",
    "FROM T QUALIFY row_number() OVER (PARTITION BY n ORDER BY r) = 1",
    "SELECT n, max(r) OVER (PARTITION BY n) AS r FROM T",
    "SELECT count(DISTINCT n) AS n, max(DISTINCT r) AS r FROM T",
    "SELECT n, r FROM T GROUP BY CUBE (n, r)",
    "SELECT a.n, b.r FROM T a, T b",
    "FROM T UNION ALL FROM T",
    "FROM T UNION SELECT 1, ''",
    "SELECT n, r FROM u LEFT JOIN T ON k = n",
    "SELECT k AS n, s AS r FROM u LEFT JOIN (SELECT DISTINCT ON (n) n, r FROM T) ON k = n",
    "SELECT n, r FROM u FULL JOIN T ON k = n OR s = r",
    "SELECT n, r FROM u ASOF JOIN T ON k >= n",
    "SELECT n, r FROM u FULL JOIN T ON k = (SELECT max(m.n) FROM t m WHERE m.n <= k AND m.n::VARCHAR < r)",
    "SELECT n, r FROM u JOIN T APPROX NEAREST 1 BY DISTANCE abs(n - k)",
    "SELECT n, r FROM T JOIN u APPROX NEAREST 1 BY DISTANCE abs(n - k)",
    "SELECT n, r FROM u, ( T JOIN unnest([k, k + 1]) z(x) ON x = n)",
    "SELECT n, r FROM u POSITIONAL JOIN T",
    "SELECT k AS n, s AS r FROM u SEMI JOIN T ON s < r",
    "SELECT k AS n, s AS r FROM u WHERE s NOT IN (SELECT r FROM T)",
    "SELECT n, r FROM T WHERE r NOT IN (SELECT s FROM u)",
    "SELECT n, (SELECT max(s) FROM u WHERE s < r) AS r FROM T",
    "SELECT k AS n, (SELECT max(r) FROM T WHERE n <= k) AS r FROM u",
    "SELECT n, r FROM u, (FROM T WHERE n <= k)",
    "SELECT n, r FROM u, ((FROM T WHERE n <= k) UNION ALL (SELECT 1, ''))",
    "SELECT n, r FROM u LEFT JOIN LATERAL (FROM T WHERE n <= k) ON true",
    "SELECT n, r FROM T, unnest([r, r])",
    "SELECT n, r FROM (UNPIVOT (SELECT n, r AS a, r AS b FROM T) ON a, b INTO NAME c VALUE r)",
    "SELECT 1 AS n, a AS r FROM (PIVOT T ON n IN (0 AS a, 1 AS b) USING max(r))",
    "SELECT 1 AS n, max AS r FROM (SUMMARIZE FROM T)",
    "WITH RECURSIVE c AS (FROM T UNION SELECT n + 9, r FROM c WHERE n < 9) FROM c",
    "WITH RECURSIVE c(n, r) AS (SELECT 0, '' UNION SELECT c.n + 1, x.r FROM c, T x WHERE c.n < 3) FROM c",
]

STATEMENTS = [
    "Q",
    "CREATE TABLE made AS Q",
    "INSERT INTO sink (Q) RETURNING r",
    "INSERT INTO keyed SELECT DISTINCT ON (n) n, r FROM (Q) WHERE n NOTNULL ON CONFLICT DO UPDATE SET r = excluded.r",
    "UPDATE u SET s = r FROM (Q) WHERE k = n",
    "DELETE FROM u USING (Q) WHERE k = n AND s = r",
    "MERGE INTO sink USING (Q) q ON q.n = sink.n WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT",
    "SET VARIABLE v = (SELECT max(r) FROM (Q))",
    "EXPLAIN ANALYZE Q",
    "PREPARE p AS Q; EXECUTE p",
]


def draw(random):
    """The statements, of which only the last may call."""
    definitions, numbers = [], itertools.count()

    def define(head, text):
        name = f"d{next(numbers)}"
        definitions.append(f"CREATE {random.choice(['', 'TEMP '])}{head.replace('NAME', name)} {text}")
        return name

    expression = CALL
    for _ in range(random.randrange(3)):
        way = random.randrange(4)
        if way == 0:
            name = define("MACRO NAME(x, n) AS", random.choice(MACROS).replace("X", "x"))
            expression = f"{name}({expression}, n)"
        elif way == 1:
            expression = f"{define('MACRO NAME(n) AS', expression)}(n)"
        else:
            expression = random.choice(EXPRESSIONS).replace("X", f"({expression})")
    query = random.choice(SOURCES).replace("X", f"({expression})")
    ctes = []

    def whole():
        text = f"WITH {', '.join(ctes)} FROM ({query})" if ctes else query
        ctes.clear()
        return text

    for _ in range(random.randrange(4)):
        way = random.choice(["view", "macro", "lateral", "subquery", "subquery", "with", "with", "with"])
        if way == "view":
            table = define("VIEW NAME AS", whole())
        elif way == "macro":
            table = f"{define('MACRO NAME() AS TABLE', whole())}()"
        elif way == "lateral":
            name = define("MACRO NAME(most) AS TABLE", f"FROM ({whole()}) WHERE n <= most")
            table = random.choice([f"{name}(99)", f"(SELECT n, r FROM u, {name}(k + 9))"])
        elif way == "with":
            table = f"d{next(numbers)}"
            ctes.append(f"{table} AS {random.choice(['', 'MATERIALIZED ', 'NOT MATERIALIZED '])}({query})")
        else:
            table = f"({query})"
        readers = [each for each in READERS if way in ("view", "with") or each.count(" T") == 1]
        query = random.choice(readers).replace(" T", f" {table}")
    last = random.choice(STATEMENTS).replace("Q", whole())
    return [*definitions, last]
