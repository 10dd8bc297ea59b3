"""Embed tools and requests with a sentence-embedding model in ONNX. The arguments are the model and a cache file.

Each line of input is {"view": NAME, "query": TEXT, "among": [START, STOP], "count": N}, with "texts" whenever that
view's tools have changed, and the "views" to keep.
The answer is {"cosines": [[POSITION, COSINE], ...]}, or {"error": TEXT}.
"""

import contextlib
import hashlib
import json
import os
import sqlite3
import sys
from typing import Any

_MAX_TOKENS = 128
_MAX_KEPT = 100_000  # vectors in the cache, of about 2 KB each
_MODEL_FILES = ("onnx/model.onnx", "model.onnx")


class Model:
    def __init__(self, name: str) -> None:
        tokenizer = tokenizers.Tokenizer.from_file(_find(name, ("tokenizer.json",)))
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options, path = onnxruntime.SessionOptions(), _find(name, _MODEL_FILES)
        options.intra_op_num_threads = 1
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.identity = f"{os.path.realpath(path)} {os.stat(path).st_mtime_ns}"

    def embed(self, text: str) -> Any:
        """Return the mean of the tokens' vectors, scaled to length 1."""
        ids = numpy.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        tokens = self._session.run(None, {each.name: inputs[each.name] for each in self._session.get_inputs()})[0]
        vector = tokens.reshape(-1, tokens.shape[-1]).mean(axis=0, dtype=numpy.float32)
        return vector / numpy.linalg.norm(vector)


def _find(model: str, names: tuple[str, ...]) -> str:
    """Return the path of the first of these files that a model has. The hub is asked only if none is here already."""
    if os.path.isabs(model):
        paths = [os.path.join(model, name) for name in names]
        return next(filter(os.path.exists, paths), paths[0])
    from huggingface_hub import hf_hub_download

    failures = []
    for is_local in (True, False):
        for name in names:
            try:
                return str(hf_hub_download(model, name, local_files_only=is_local))
            except OSError as error:
                failures.append(error)
    raise OSError(f"cannot get {names[0]} of {model}: {failures[len(names)]}")


def _vectors(model: Model, texts: list[str], cache: sqlite3.Connection) -> Any:
    rows = []
    for text in texts:
        key = hashlib.sha256(json.dumps([model.identity, text]).encode()).digest()
        if (row := cache.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone()) is None:
            row = [model.embed(text).tobytes()]
            cache.execute("INSERT OR REPLACE INTO vectors VALUES (?, ?)", [key, *row])
        rows.append(numpy.frombuffer(row[0], numpy.float32))
    cache.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MAX_KEPT])
    return numpy.array(rows)


def _serve(name: str, cache_file: str) -> None:
    model, views = Model(name), {}
    cache = sqlite3.connect(cache_file, isolation_level=None)
    cache.executescript("PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB)")
    for request in map(json.loads, sys.stdin):
        if "texts" in request:
            views[request["view"]] = _vectors(model, request["texts"], cache)
        for gone in views.keys() - set(request["views"]):
            del views[gone]
        start, stop = request["among"]
        cosines = views[request["view"]][start:stop] @ model.embed(request["query"])
        best = (-cosines).argsort()[: request["count"]]
        print(json.dumps({"cosines": [[start + int(at), float(cosines[at])] for at in best]}), flush=True)


if __name__ == "__main__":
    os.nice(10)
    try:
        import numpy
        import onnxruntime
        import tokenizers

        _serve(*sys.argv[1:])
    except ImportError as error:
        print(json.dumps({"error": f"{error}; install the extra named semantic"}))
    except Exception as error:
        if isinstance(error, sqlite3.DatabaseError):  # so that the next try starts afresh
            with contextlib.suppress(OSError):
                os.unlink(sys.argv[2])
        print(json.dumps({"error": " ".join(str(error).split())[:500]}))
