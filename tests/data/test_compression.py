"""Compressed CSV files read like plain ones, within the same limits."""

import bz2
import gzip
import io
import lzma
import tempfile
import zipfile

import pytest
from offline.offline_cases import read

import coach_lite as cl
from coach_lite.data import room

pytest.importorskip("polars")
arrow = pytest.importorskip("pyarrow")

TEXT = b"episode_id,state_feature,action,reward\n0,0.5,0,1\n0,1.5,1,2\n1,2.5,0,4\n"


def zipped(text, names=("log.csv", "__MACOSX/._log.csv")):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, text)
    return file.getvalue()


PACK = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda text: arrow.compress(text, "zstd", asbytes=True),
    "zip": zipped,
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def load(suffix, content):
        (tmp_path / f"log.{suffix}").write_bytes(content)
        return read(tmp_path / f"log.{suffix}")

    yield load
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("suffix", PACK)
def test_each_compression_is_read_and_its_faults_are_named(load, suffix):
    assert load(suffix, PACK[suffix](TEXT)).returns.tolist() == [3, 4]
    with pytest.raises(cl.InputError, match="row 3, column 'state_feature': 'x'"):
        load(suffix, PACK[suffix](TEXT.replace(b"1.5", b"x")))
    for damaged in (PACK[suffix](TEXT)[:-9], TEXT):
        with pytest.raises(cl.InputError, match="cannot be unpacked"):
            load(suffix, damaged)


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_a_file_that_was_appended_to_is_read_whole(load, suffix):
    assert load(suffix, PACK[suffix](TEXT) + PACK[suffix](b"2,0,0,8\n")).returns.tolist() == [3, 4, 8]


@pytest.mark.parametrize(("limit", "size", "words"), [("MOST_BYTES", 10**6, "0.001 GB"), ("MOST_ROWS", 9, "9 rows")])
def test_unpacking_stops_at_the_limit(load, monkeypatch, limit, size, words):
    monkeypatch.setattr(room, limit, size)
    cut_short = gzip.compress(TEXT + b"1,0,0,0\n" * 400_000)[:-9]  # reading it to its end would give another error
    with pytest.raises(cl.InputError, match=f"unpacked, it is over the limit of {words}"):
        load("gz", cut_short)


def test_archives_of_several_files_are_refused(load):
    with pytest.raises(cl.InputError, match="holds 2 files"):
        load("zip", zipped(TEXT, ["a.csv", "b.csv"]))
    with pytest.raises(cl.InputError, match="tar archive"):
        load("tar.gz", gzip.compress(TEXT))
