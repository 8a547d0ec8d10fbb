import http.client
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import contents, linux_only, need, numbered, python, texts
from pyarrow import fs

import lengthwise as lw
from lengthwise.data.store import remote

DATASET = numbered(range(100))


def stream(s3, cache_bytes=20_000, **options):
    return lw.Loader(lw.load(s3.url, cache_bytes=cache_bytes), batch_size=5, **options)


def cached(tmp_path):
    return [path for path in (tmp_path / "reader").rglob("*") if path.is_file()]


class Relay(BaseHTTPRequestHandler):
    """Stands before the S3 server, notes each request, and can spoil the shards that it passes on."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        if self.server.is_down:
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        is_listing = self.path.partition("?")[0].rstrip("/") == "/bucket"
        if self.server.is_strict and (is_listing or self.command == "DELETE" or "x-amz-copy-source" in self.headers):
            return self.deny()
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(
            self.command,
            self.path,
            body,
            {k: v for k, v in self.headers.items() if k.lower() not in ("transfer-encoding", "expect")},
        )
        reply = upstream.getresponse()
        data = reply.read()
        if self.server.is_strict and reply.status == 404:
            return self.deny()
        self.server.requests.append((self.command, self.path))
        self.send_response_only(reply.status)
        for header in reply.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(self.server.spoil(data) if self.command == "GET" and self.path.endswith(".arrow") else data)
        self.close_connection = True

    def deny(self):
        """As S3 answers one who may only put and get objects."""
        body = b"" if self.command == "HEAD" else b"<Error><Code>AccessDenied</Code></Error>"
        self.send_response_only(403)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture
def s3(tmp_path, monkeypatch):
    moto = need("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    relay = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    relay.upstream, relay.requests, relay.spoil = moto.get_host_and_port()[1], [], bytes
    relay.is_strict = relay.is_down = False
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    bucket = http.client.HTTPConnection("127.0.0.1", relay.upstream)
    bucket.request("PUT", "/bucket")
    assert bucket.getresponse().status == 200
    query = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{relay.server_port}"
    relay.url = f"s3://key:secret@bucket/{tmp_path.name}?{query}"
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "writer"))
    DATASET.save(relay.url, shard_bytes=10_000)
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "reader"))
    yield relay
    relay.shutdown()
    moto.stop()


def test_the_manifest_goes_last_and_ranks_share_one_download(s3):
    published = [path.partition("?")[0] for method, path in s3.requests if method == "PUT"]
    assert len(published) > 3 and published[-1].endswith("manifest.json") and published.count(published[-1]) == 1
    s3.requests.clear()
    code = "import sys, lengthwise as lw; print(lw.load(sys.argv[1]).lengths().sum())"
    with ThreadPoolExecutor(4) as pool:
        assert {int(done.stdout) for done in pool.map(lambda _: python(code, s3.url), range(4))} == {4950}
    fetched = [path for method, path in s3.requests if method == "GET" and not path.endswith(".json")]
    assert sorted(fetched) == sorted(published[:-1])
    assert contents(pickle.loads(pickle.dumps(lw.load(s3.url)))) == contents(DATASET)


@pytest.mark.parametrize("spoil", [lambda data: data[: len(data) // 2], lambda data: data[:-99] + bytes(99)])
def test_a_download_that_breaks_off_or_is_changed(s3, tmp_path, spoil, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE", 0.1)
    s3.spoil = spoil
    with pytest.raises((OSError, ValueError), match="Cannot fetch s3://bucket/"):
        list(stream(s3))
    with pytest.raises((OSError, ValueError), match="Cannot fetch s3://bucket/") as caught:
        lw.load(s3.url)
    assert "secret" not in str(caught.value) and not list((tmp_path / "reader").rglob("*.arrow*"))
    s3.spoil = bytes
    assert contents(lw.load(s3.url)) == contents(DATASET)


def test_replacing(s3, write, tmp_path, monkeypatch):
    old = lw.load(s3.url)
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "writer"))
    with pytest.raises(FileExistsError, match="overwrite"):
        lw.read_text(write("a.txt", "ab"), out=s3.url)
    with pytest.raises(FileExistsError, match="not a store"):
        DATASET.save(s3.url.replace(f"/{tmp_path.name}", ""), overwrite=True)
    lw.read_text(tmp_path / "a.txt", out=s3.url, overwrite=True)
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "reader"))
    assert lw.load(s3.url).lengths().tolist() == [2] and contents(old) == contents(DATASET)
    assert len(list((tmp_path / "reader").rglob("*.arrow"))) == 1


def test_verify_looks_at_the_bucket_and_not_at_the_cache(s3):
    shard = next(path for _, path in s3.requests if ".arrow" in path)
    assert len(lw.verify(s3.url)) == 100
    bucket = http.client.HTTPConnection("127.0.0.1", s3.upstream)
    bucket.request("DELETE", shard.partition("?")[0], headers={"Authorization": "AWS key:secret"})
    assert bucket.getresponse().status == 204
    with pytest.raises(FileNotFoundError, match="Cannot fetch s3://bucket/.*arrow"):
        lw.verify(s3.url)


@pytest.mark.parametrize("keeps_time", [False, True])
def test_a_damaged_shard_in_the_cache_is_fetched_again(s3, tmp_path, keeps_time):
    lw.load(s3.url)
    shard = next((tmp_path / "reader").rglob("*.arrow"))
    status = shard.stat()
    shard.write_bytes(bytes(status.st_size))
    if keeps_time:
        os.utime(shard, ns=(status.st_atime_ns, status.st_mtime_ns))
    s3.requests.clear()
    assert contents(lw.load(s3.url)) == contents(DATASET)
    assert [path[-28:] for method, path in s3.requests if method == "GET" and ".arrow" in path] == [shard.name]


def test_the_rights_to_put_and_get_are_enough(s3, tmp_path, monkeypatch):
    s3.is_strict, url = True, s3.url.replace("?", "/new?")
    numbered([5]).save(url)
    with pytest.raises(FileExistsError, match="overwrite"):
        DATASET.save(url)
    DATASET.save(url, overwrite=True)
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "third"))
    assert contents(lw.load(url)) == contents(DATASET)


def test_identical_shards_are_not_sent_again(s3):
    s3.requests.clear()
    DATASET.save(s3.url, shard_bytes=10_000, overwrite=True)
    assert not [path for method, path in s3.requests if method in ("PUT", "POST") and "/0" in path]


def test_fsspec(tmp_path, monkeypatch):
    memory = need("fsspec").filesystem("memory")
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "writer"))
    numbered([1]).save("memory://stores/a")
    DATASET.save("memory://stores/a", overwrite=True)
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "reader"))
    assert contents(lw.load("memory://stores/a")) == contents(DATASET) and len(memory.ls("stores/a")) == 2
    assert sorted(
        n for batch in lw.Loader(lw.load("memory://stores/a", cache_bytes=10**6), batch_size=9) for n in batch["row"]
    ) == list(range(100))


def test_writing_keeps_no_copy_and_leaves_only_the_stores_files(s3, write, tmp_path):
    def files(url):
        system, root = fs.FileSystem.from_uri(url)
        return {info.base_name for info in system.get_file_info(fs.FileSelector(root, allow_not_found=True))}

    def rows(fails):
        yield from ({"text": "zebra" * 50} for _ in range(20_000))
        assert files(url) and sum(path.stat().st_size for path in cached(tmp_path)) < 100_000
        yield {"text": 1 / 0 if fails else "ant"}  # Its new letters change the ids in all earlier shards.

    url = s3.url.replace("?", "-new?")
    with pytest.raises(ZeroDivisionError):
        lw.from_rows(rows(True), text="text", out=url, shard_bytes=1, workers=1)
    assert not files(url)
    stored = lw.from_rows(rows(False), text="text", out=url, shard_bytes=1, workers=1)
    assert not cached(tmp_path) and files(url) == remote.Remote(url).listed() | {"manifest.json"}
    assert len(lw.verify(url)) == 20_001 and not cached(tmp_path)
    assert texts(stored.select([0, -1])) == ["zebra" * 50, "ant"]


def test_streaming_reads_the_manifest_and_then_stays_within_its_cache(s3, tmp_path):
    s3.requests.clear()
    dataset = lw.load(s3.url, cache_bytes=15_000)
    assert (len(dataset), dataset.columns) == (100, ["x", "row"]) and not cached(tmp_path)
    assert all(path.endswith("manifest.json") for _, path in s3.requests)
    rows = []
    for batch in lw.Loader(dataset, max_tokens=200, threads=0):
        rows += batch["row"].tolist()
        with suppress(FileNotFoundError):  # An entry may be evicted as it is looked at.
            assert 0 < sum(path.stat().st_size for path in cached(tmp_path)) <= 15_000
    assert sorted(rows) == list(range(100))


def test_processes_share_what_they_stream(s3):
    code = """
import sys, lengthwise as lw
print(len(list(lw.Loader(lw.load(sys.argv[1], cache_bytes=10**6), batch_size=5))))
"""
    s3.requests.clear()
    with ThreadPoolExecutor(3) as pool:
        assert {int(done.stdout) for done in pool.map(lambda _: python(code, s3.url), range(3))} == {20}
    fetched = [path for method, path in s3.requests if method == "GET" and path.endswith(".arrow")]
    assert len(fetched) <= len(lw.load(s3.url, cache_bytes=10**6).column("x").store.blocks)


def test_what_is_in_use_is_not_evicted(s3, tmp_path):
    expected = contents(stream(s3, 10**6, seed=1))
    for path in cached(tmp_path):
        path.unlink()
    batches = iter(stream(s3, seed=1, threads=0))
    first = next(batches)
    held = {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if f"{tmp_path}/reader" in line
    }
    list(stream(s3))
    assert held & set(map(str, cached(tmp_path))) and contents([first, *batches]) == expected


def test_a_server_that_goes_away_and_comes_back(s3, monkeypatch):
    expected, batches = contents(stream(s3)), iter(stream(s3))
    first, s3.is_down = next(batches), True
    threading.Timer(3, setattr, (s3, "is_down", False)).start()
    assert contents([first, *batches]) == expected and not s3.is_down
    monkeypatch.setattr(remote, "PATIENCE", 0.1)
    loader, seen = stream(s3), []
    with pytest.raises(OSError, match="Cannot fetch s3://bucket/"):
        for batch in loader:
            seen.append(batch)
            s3.is_down = True
    s3.is_down = False
    loader.load_state_dict(loader.state_dict())
    assert contents([*seen, *loader]) == expected


@pytest.mark.parametrize("damage", [lambda data: data[:-80] + b"x" * 80, lambda data: data[:70]])
def test_a_damaged_entry_is_fetched_again_or_named(s3, tmp_path, damage):
    def damage_all():
        for path in cached(tmp_path):
            path.write_bytes(damage(path.read_bytes()))

    expected = contents(stream(s3, 10**6))
    damage_all()
    assert contents(stream(s3, 10**6)) == expected
    loader, seen = lw.Loader(lw.load(s3.url, cache_bytes=10**6), max_tokens=99, threads=0), []
    with pytest.raises(OSError, match="damaged while it was in use"):
        for batch in loader:
            seen.append(batch)
            if len(seen) == 1:
                time.sleep(0.2)  # The next group is open by then.
                damage_all()
    loader.load_state_dict(loader.state_dict())
    assert contents([*seen, *loader]) == contents(lw.Loader(loader.dataset, max_tokens=99))


def test_a_rank_that_is_killed_while_it_downloads(s3, tmp_path):
    has_begun, may_end = threading.Event(), threading.Event()
    s3.spoil = lambda data: (has_begun.set(), may_end.wait(60), data)[-1]
    code = "import sys, lengthwise as lw; list(lw.Loader(lw.load(sys.argv[1], cache_bytes=20_000), batch_size=5))"
    with subprocess.Popen([sys.executable, "-c", code, s3.url]) as rank, ThreadPoolExecutor(1) as pool:
        assert has_begun.wait(60)
        s3.spoil = bytes
        waiting = pool.submit(lambda: contents(stream(s3)))
        time.sleep(1)
        assert not waiting.done()
        rank.kill()
        found = waiting.result(60)
        may_end.set()
    assert found == contents(stream(s3)) and sum(len(batch["row"]) for batch in found) == 100


@linux_only
def test_a_full_cache_disk(s3, tmp_path):
    code = """
import resource, signal, sys, lengthwise as lw
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, -1))  # Writes past this size fail, as on a full disk.
print([batch["row"].tolist() for batch in lw.Loader(lw.load(sys.argv[1], cache_bytes=20_000), batch_size=5)])
"""
    shown = python(code, s3.url).stdout.strip()
    assert not cached(tmp_path) and shown == str([batch["row"].tolist() for batch in stream(s3)])


def test_a_store_that_is_replaced_while_it_streams(s3):
    batches = iter(stream(s3))
    next(batches)
    numbered(range(1, 101)).save(s3.url, shard_bytes=10_000, overwrite=True)
    with pytest.raises(FileNotFoundError, match="replaced or removed after it was opened"):
        list(batches)
