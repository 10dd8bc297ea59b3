"""mcpfs sql."""

import csv
import errno
import io
import json
import math
import re
import sys
from decimal import Decimal
from typing import Any

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, with_usage
from ninep_mcp.config import folder
from ninep_mcp.errors import Error

_QUERIES = ("select", "from", "with", "(")  # whose result is shown even if it looks like that of a change


@with_usage(f"""Usage: mcpfs sql [options] [--json | --csv] [-f FILE | [--] QUERY]

Run SQL in DuckDB, with mcp:// paths, the mcp_ functions and ATTACH ... (TYPE mcp), and print each result. With no
QUERY or FILE it is read from standard input. It needs the extra named duckdb.

Options:
  -f FILE           run the statements in FILE
  --json            each result as a JSON array of objects
  --csv             as CSV, with a header
{REACH}""")
def sql_(options: Options) -> None:
    try:
        import duckdb

        from ninep_mcp.duckdb import statements, wrap
    except ImportError as error:
        raise Error(errno.ENOTSUP, f"{error}; install the extra named duckdb") from None
    if options["QUERY"] is not None:
        script = folder.decode(options["QUERY"].encode(errors="surrogateescape"), "the query")
    else:
        with open(options["-f"] or sys.stdin.fileno(), "rb") as file:
            script = folder.decode(file.read(), options["-f"] or "standard input")
    reach = {name: options[f"--{name}"] for name in ("config", "view", "address", "token")}
    with wrap(duckdb.connect(), **reach) as db:
        db.execute("SET python_enable_replacements = false")  # or a table's name could mean a variable of ours
        try:
            for statement in statements.split(script):
                db.execute(statement.text)
                names, rows = [column[0] for column in db.description or ()], db.fetchall()
                if statement.tokens[0].text.lower() in _QUERIES or names not in (["Count"], ["Success"], []):
                    _print(names, rows, options)
        except duckdb.Error as error:
            message = re.sub(r"Traceback \(most recent call last\):\n( .*\n)*", "", str(error))  # of our own code
            raise Error(errno.EINVAL, message.partition("\n\nAt:")[0]) from None


def _print(names: list[str], rows: list[tuple[Any, ...]], options: Options) -> None:
    if options["--json"]:
        keys = [f"{name}:{at + 1}" if name in names[:at] else name for at, name in enumerate(names)]
        output.as_json([dict(zip(keys, map(_plain, row), strict=True)) for row in rows])
    elif options["--csv"]:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerows([names, *([_cell(it, "") for it in row] for row in rows)])
        output.emit([text.getvalue().encode(errors="replace")])
    else:
        output.table([names, *([_cell(it, "NULL") for it in row] for row in rows)])


def _cell(value: object, null: str) -> str:
    if isinstance(value, bool | list | dict):
        return json.dumps(_plain(value), ensure_ascii=False)
    return null if value is None else str(value)


def _plain(value: Any) -> Any:
    """Return a value that JSON can hold. What it cannot hold exactly becomes text."""
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return float(value)
    is_plain = isinstance(value, bool | int | str | None) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)
