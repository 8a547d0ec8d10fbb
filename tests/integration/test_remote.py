import http.client
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import contents, need, numbered, python

import lengthwise as lw

DATASET = numbered(range(100))


class Relay(BaseHTTPRequestHandler):
    """Stands before the S3 server, notes each request, and can spoil the shards that it passes on."""

    protocol_version = "HTTP/1.1"

    def relay(self):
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
    relay.is_strict = False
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
    assert sorted(path for method, path in s3.requests if method == "GET" and path.endswith(".arrow")) == sorted(
        published[:-1]
    )
    assert contents(pickle.loads(pickle.dumps(lw.load(s3.url)))) == contents(DATASET)


@pytest.mark.parametrize("spoil", [lambda data: data[: len(data) // 2], lambda data: data[:-99] + bytes(99)])
def test_a_download_that_breaks_off_or_is_changed(s3, tmp_path, spoil):
    s3.spoil = spoil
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
    assert not [path for method, path in s3.requests if method in ("PUT", "POST") and ".arrow" in path]


def test_fsspec(tmp_path, monkeypatch):
    memory = need("fsspec").filesystem("memory")
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "writer"))
    numbered([1]).save("memory://stores/a")
    DATASET.save("memory://stores/a", overwrite=True)
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "reader"))
    assert contents(lw.load("memory://stores/a")) == contents(DATASET) and len(memory.ls("stores/a")) == 2
