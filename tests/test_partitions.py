"""Folders of resources, as fsspec and the libraries on it read them."""

import base64
import io
import subprocess
import sys

import fsspec
import pandas
import polars
import pyarrow.dataset
import pytest
from fsspec.tests import abstract
from rig import Rig

from ninep_mcp.filesystem import MCPFileSystem

pytestmark = pytest.mark.long
URL = "mcp://m/file:///sales"


def files(rig, **more):
    resources = dict(more)
    for year in (1, 2, 3):
        pandas.DataFrame({"amount": [year * 10]}).to_parquet(data := io.BytesIO())
        resources[f"file:///sales/year={year}/part-0.parquet"] = [{"blob": base64.b64encode(data.getvalue()).decode()}]
    rig.serve({"m": rig.mock({"resources": resources})})
    return fsspec.filesystem("mcp", address=rig.socket)


def test_every_partition_is_read(rig):
    system, options = files(rig), {"storage_options": {"address": rig.socket}}
    assert system.ls("mcp://m", detail=False) == ["m/file:///sales"]
    assert [(each["name"][-6:], each["type"]) for each in system.ls(URL)] == [(f"year={n}", "directory") for n in "123"]
    assert pandas.read_parquet(URL, **options).astype(int).values.tolist() == [[10, 1], [20, 2], [30, 3]]
    dataset = pyarrow.dataset.dataset(URL.removeprefix("mcp://"), filesystem=system, partitioning="hive")
    assert polars.scan_pyarrow_dataset(dataset).collect().rows() == [(10, 1), (20, 2), (30, 3)]
    system.get(URL, str(rig.home / "copy"), recursive=True)
    assert len([*rig.home.glob("copy/year=*/part-0.parquet")]) == 3 and system.find(f"{URL}/none") == []


def test_resources_of_one_name_in_two_schemes(rig):
    system = files(rig, **{"a://x": [{"text": "1"}], "b://x": [{"text": "2"}], "b://x/y": [{"text": "3"}]})
    assert system.find("mcp://m")[:3] == ["m/a://x", "m/b://x", "m/b://x/y"]


def test_a_partition_that_cannot_be_read_is_an_error(rig):
    files(rig, **{"file:///sales/year=4/part-0.parquet": [{"blob": "!"}]})
    with pytest.raises(OSError, match="malformed"):
        pandas.read_parquet(URL, storage_options={"address": rig.socket})


class Served(MCPFileSystem):
    """The abstract tests make their files through the file system. Here that gives them to the mock server."""

    def mkdir(self, path, **options):
        pass

    makedirs = rm = mkdir

    def touch(self, path, **options):
        self.write_text(path, "")

    def write_text(self, path, value, **options):
        self.client.call("m", "do", {"resources": {path.removeprefix("m/"): [{"text": value}]}})
        self.client.call("m", "do", {"emit": '{"jsonrpc":"2.0","method":"notifications/resources/list_changed"}\n'})

    def pipe(self, path, value, **options):
        self.write_text(path, value.decode())


@pytest.fixture(scope="module")
def daemon():
    rig = Rig()
    yield rig.serve({"m": rig.mock({"resources": {"file:///other": [{"text": ""}]}})})
    rig.close()


class TestWhatFsspecExpectsOfReading(abstract.AbstractGetTests, abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, daemon):
        return Served(address=daemon.socket)

    @pytest.fixture
    def fs_path(self, tmp_path):
        return f"m/file://{tmp_path}"

    @pytest.fixture
    def supports_empty_directories(self):
        return False


@pytest.mark.slow
def test_a_program_can_end_as_soon_as_it_has_read(rig):
    files(rig)
    script = f"import pandas; pandas.read_parquet({URL!r}, storage_options={{'address': {rig.socket!r}}})"
    assert [subprocess.run([sys.executable, "-c", script], timeout=60).returncode for _ in range(15)] == [0] * 15
