"""An analyst's data, on the official Python SDK. Arguments: [PORT]."""

import fnmatch
import io
import os
import sys

import pyarrow
import pyarrow.parquet
from mcp.server.mcpserver import MCPServer

server = MCPServer("workspace")
parquet, searches = io.BytesIO(), []
pyarrow.parquet.write_table(pyarrow.table({"n": range(100)}), parquet, row_group_size=10)
FILES = {
    "file:///data.csv": "n,name\n1,é\n2,b\n",
    "file:///data.parquet": parquet.getvalue(),
    "file:///parts/a.csv": "n\n10\n",
    "file:///parts/b.csv": "n\n20\n",
    "file:///parts/deep/c.csv": "n\n40\n",
    "resource://reports/daily.json": '[{"n": 10}, {"n": 20}]',
    "secret://key.csv": "n\n7\n",
    "odd://a//b%2F/?q=[1]": "n\n5\n",
}


def constant(content):
    return lambda: content


for uri, content in FILES.items():
    server.resource(uri, name=uri)(constant(content))


@server.tool()
def search_files(pattern: str) -> str:
    searches.append(pattern)
    return ",".join(fnmatch.filter(["a.py", "b.txt"], pattern))


@server.tool()
def count_searches() -> int:
    return len(searches)


@server.tool()
def pid() -> int:
    return os.getpid()


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."


server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
