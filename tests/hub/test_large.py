"""Large results, which are decoded in pieces and then kept on disk."""

import base64
import json
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import eventually

from ninep_mcp.formats import jsontext
from ninep_mcp.hub import contents

PARTS = [
    b"a",
    b"u",
    b"d83d",
    rb"\\",
    rb"\"",
    rb"\n",
    rb"\u00e9",
    rb"\ud83d",
    rb"\ude00",
    "é€😀".encode(),
    b"\xe2",
    b"\x80",
]


@given(st.lists(st.sampled_from(PARTS), max_size=60), st.integers(24, 40))
def test_text_is_the_same_wherever_it_is_cut(parts, size):
    string = jsontext.Raw(b'"%b"' % b"".join(parts))
    with mock.patch.object(contents, "PIECE", size):
        assert contents.text(string) == jsontext.utf8(jsontext.loads(string))


@given(st.binary(max_size=200), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]))
def test_blobs_are_the_same_wherever_they_are_cut(data, encode):
    with mock.patch.object(contents, "PIECE", 25):
        for text in (encode(data), encode(data).rstrip(b"=\n")):
            assert contents.blob(jsontext.Raw(jsontext.dumps(text.decode()))) == data


@pytest.mark.parametrize("bad", [b"7", b'"a"', b'"YQ==YQ=="', b'"Y!Q="', b'"%b"' % (b"=" * 99)])
def test_what_is_no_blob(bad):
    with pytest.raises(ValueError):
        contents.blob(jsontext.Raw(bad))


def test_a_large_result_reads_the_same_after_it_has_left_memory(served):
    def on_disk():
        return served.report()["spilled"] and served.report()["held"] < 1 << 20

    image, text = bytes(range(256)) * 8000, 'é"😀\n' * 300_000
    blocks = [{"type": "text", "text": text}, {"type": "image", "data": base64.b64encode(image).decode()}]
    call, client = served.start("m/do", {"result": {"content": blocks}}), served.client()
    assert served.read(f"{call}/wait") == "0\n"
    held = client.open([*call.split("/"), "text"])
    eventually(on_disk)
    shown = f"{text}\n[application/octet-stream {len(image)} bytes {call.removeprefix('m/do/')}/1.bin]\n"
    assert b"".join(held.chunks()).decode() == served.read("m/do/.result") == served.read(f"{call}/out.tty") == shown
    assert json.loads(served.read(f"{call}/json")) == {"content": blocks}
    assert client.read([*call.split("/"), "1.bin"]) == image
    held.close()
    served.configure({})
    eventually(lambda: not served.report()["spilled"])
    assert not [fd for fd in Path(f"/proc/{served.daemon.pid}/fd").iterdir() if "spill" in str(fd.resolve())]
    assert [*served.home.glob(".cache/**/spill*")] == []


def test_with_no_cache_folder_it_stays_in_memory(rig):
    (rig.home / ".cache").write_text("")
    rig.serve().call("m/do", {"text": "x", "times": 5_000_000})
    time.sleep(1.5)
    assert len(rig.read("m/do/.result")) == 5_000_001  # and the rig finds no fault in the log
