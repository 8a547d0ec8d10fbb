"""Streaming from an S3 server on loopback: bytes fetched, memory, time to the first batch, and speed beside LitData."""

import json
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from statistics import median
from tempfile import mkdtemp
from threading import Timer
from time import perf_counter, process_time

import numpy as np
import pyarrow as pa
import soundfile
from pyarrow import fs

import lengthwise as lw
from benchmarks import inputs
from benchmarks.bucket import Server
from benchmarks.harness import drain, figure, python, race, wanted
from lengthwise.data.store.remote import Remote
from lengthwise.formats.engines import private_ray

MACHINES = 4


def tokens(rows, mean):
    lengths = inputs.rng().lognormal(np.log(mean) - 0.18, 0.6, rows).clip(1, 8 * mean).astype(np.int64)
    text = inputs.ragged(lengths, inputs.rng().integers(3, 50_000, lengths.sum(), np.uint16))
    return lw.from_arrow(pa.table({"text": text}))


def files_of(server, name):
    return server.files.get_file_info(fs.FileSelector(f"bucket/{name}"))


def empty_cache(folder):
    shutil.rmtree(folder / "cache", ignore_errors=True)
    os.environ["LENGTHWISE_CACHE"] = str(folder / "cache")


def counting_bytes():
    """A list that gets the size of each range that is read from a URL."""
    sizes, read = [], Remote.read
    Remote.read = lambda self, name, offset, size: sizes.append(size) or read(self, name, offset, size)
    return sizes


def shares(server, folder, name, size, sizes):
    """Each machine has a cache of its own, of a third of the store."""
    jobs = {
        "Loader": lambda data, **ranks: lw.Loader(data, max_tokens=16384, keep="row_number", **ranks),
        "Steps": lambda data, **ranks: lw.Steps(data, size=512, max_tokens=16384, keep="row_number", **ranks),
    }
    for title, make in jobs.items():
        seen, fetched, at_first, states = [], [], [], []
        for rank in range(MACHINES):
            empty_cache(folder)
            sizes.clear()
            feed = make(lw.load(server.url(name), cache_bytes=size // 3), rank=rank, world_size=MACHINES)
            for number, step in enumerate(feed):
                seen += [batch["row_number"] for batch in (step if title == "Steps" else [step])]
                if not number:
                    at_first.append(sum(sizes))
                if number == len(feed) * 9 // 10:
                    states.append(feed.state_dict())
            fetched.append(sum(sizes))
        title = f"{name}, {title}"
        assert np.array_equal(np.sort(np.concatenate(seen)), np.arange(len(feed.dataset)))
        figure(
            f"{title}, the most that a machine fetches, in quarters", max(fetched) / size * MACHINES, 1.3, form=".2f"
        )
        figure(f"{title}, fetched by all machines before their first batches", sum(at_first) / size, 0.2)
        empty_cache(folder)
        sizes.clear()
        feed = make(lw.load(server.url(name), cache_bytes=size // 3), rank=0, world_size=MACHINES)
        feed.load_state_dict(states[0])
        drain(feed)
        figure(f"{title}, fetched by a machine that resumes with 2.5% of the store to go", sum(sizes) / size)


def speed(server, folder, name, dataset, size):
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache, downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # Its fastest client would refuse a server without TLS.

    written = Cache(str(folder / "litdata"), chunk_bytes="64MB")
    count = min(len(dataset), 1_000_000)
    for number, row in enumerate(islice(dataset, count)):
        written[number] = row["text"].astype(np.uint16)
    written.done()
    written.merge()
    for path in (folder / "litdata").iterdir():
        with server.files.open_output_stream(f"bucket/{name}-litdata/{path.name}") as file:
            file.write(path.read_bytes())
    shutil.rmtree(folder / "litdata")

    def ours(is_cold):
        if is_cold:
            empty_cache(folder)
        drain(lw.Loader(lw.load(server.url(name), cache_bytes=size // 3 if is_cold else 2 * size), max_tokens=65536))

    def theirs(is_cold, workers):
        """In a child, since workers cannot use that client once their parent has."""
        child = multiprocessing.get_context("fork").Process(target=epoch_of_theirs, args=(is_cold, workers))
        child.start()
        child.join()
        if child.exitcode:
            print(f"(LitData failed in one trial with {workers} workers, so distrust its figure)")

    def epoch_of_theirs(is_cold, workers):
        """It is spared the collating."""
        if is_cold:
            shutil.rmtree(folder / f"theirs-{name}-{workers}", ignore_errors=True)
        options = {"endpoint_url": f"http://{server.address}", "aws_access_key_id": "key"}
        options |= {"aws_secret_access_key": "secret"}
        rows = StreamingDataset(
            f"s3://bucket/{name}-litdata",
            str(folder / f"theirs-{name}-{workers}"),
            shuffle=True,
            storage_options=options,
        )
        drain(StreamingDataLoader(rows, batch_size=512, num_workers=workers, collate_fn=len) if workers else rows)

    def download(threads, is_kept):
        def one(info):
            with server.files.open_input_stream(info.path) as source:
                pieces = iter(partial(source.read, 4 << 20), b"")
                if not is_kept:
                    return drain(pieces)
                with (folder / "cache" / info.base_name).open("wb") as file:
                    file.writelines(pieces)

        empty_cache(folder)
        (folder / "cache").mkdir()
        with ThreadPoolExecutor(threads) as pool:
            drain(pool.map(one, files_of(server, name)))

    rows = len(dataset)
    peers = {"LitData": [(partial(theirs, True, workers), count) for workers in (0, 2)]}
    peers["downloading to disk"] = [partial(download, threads, True) for threads in (2, 8)]
    peers["downloading and discarding"] = [partial(download, threads, False) for threads in (2, 8)]
    targets = {"LitData": 2, "downloading to disk": 0.8}
    seconds = race(f"{name}, cold, a row", partial(ours, True), peers, targets, per=rows)
    if seconds:
        figure(f"{name}, cold, MB a second", size / rows / seconds / 1e6, form=",.0f")
    peers = {"LitData": [(partial(theirs, False, workers), count) for workers in (0, 2)]}
    race(f"{name}, warm, a row", partial(ours, False), peers, {"LitData": 10}, per=rows)


def restart(server, folder, name, size):
    def rows(on_third):
        empty_cache(folder)
        loader = lw.Loader(lw.load(server.url(name), cache_bytes=size // 3), max_tokens=65536, keep="row_number")
        for number, batch in enumerate(loader):
            if number == len(loader) // 3:
                on_third()
            yield batch["row_number"].tobytes(), int(batch["text"].sum())

    def kill():
        server.kill()
        Timer(2, server.start).start()

    expected, start = list(rows(lambda: None)), perf_counter()
    assert list(rows(kill)) == expected
    figure("Seconds for the same batches, with the server killed and restarted", perf_counter() - start, form=".1f")


FIRST_BATCH = """
import itertools, json, time, lengthwise as lw
def private():
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) / 1e3
def first_batch(path, options):
    loader = lw.Loader(lw.load(path, **options), max_tokens=4096, order="blocks", rank=1, world_size=4)
    batches = iter(loader)
    len(loader), loader.targets_per_batch, next(batches), loader.state_dict()
    return batches
first_batch({small!r}, dict(cache_bytes=1 << 30)).close()  # This loads the kernels.
before, start = private(), time.perf_counter()
batches = first_batch({path!r}, {options})
seconds = time.perf_counter() - start
print(json.dumps([seconds, max(private() for _ in itertools.islice(batches, 1500)) - before]))
"""


def flatness(server, folder):
    million = tokens(10**6, 6)
    million.save(server.url("small"))
    for millions in (3, 30, 300):
        start = perf_counter()
        lw.concat([million] * millions).save(server.url("rows"), overwrite=True)
        figure(f"{millions}M rows, seconds to write", perf_counter() - start, form=".1f")
        lw.concat([million] * millions).save(folder / "rows", overwrite=True)
        for title, path, options in [
            ("streamed", server.url("rows"), {"cache_bytes": 1 << 30}),
            ("local", str(folder / "rows"), {}),
        ]:
            code = FIRST_BATCH.format(small=server.url("small"), path=path, options=options)
            seconds, megabytes = map(median, zip(*(empty_cache(folder) or json.loads(python(code)) for _ in range(5))))
            print(
                f"{millions}M rows, {title}: first batch after {seconds * 1e3:.0f} ms, {megabytes:.0f} MB", flush=True
            )


def on_ray(server, folder):
    """Features of ten hours of speech, into the bucket."""
    soundfile.write(folder / "clip.flac", inputs.voice(15), 16000)
    (folder / "clips.csv").write_text("path,text\n" + "".join(f"{number}.flac,words\n" for number in range(2400)))
    for number in range(2400):
        os.link(folder / "clip.flac", folder / f"{number}.flac")
    seconds = {}
    for workers in (1, 2):
        with private_ray(mkdtemp(dir=folder)):
            import ray

            ray.init("local", num_cpus=workers, include_dashboard=False, logging_level="error")
            read = partial(lw.read_audio, folder / "clips.csv", lw.LogMel(), engine="ray", overwrite=True)
            read(out=server.url("features"))
            start, own = perf_counter(), process_time()
            read(out=server.url(f"features-{workers}"))
            seconds[workers] = perf_counter() - start
            figure(
                f"On Ray, {workers} worker(s), {seconds[workers]:.1f} s, of which the calling process computes",
                (process_time() - own) / seconds[workers],
            )
            ray.shutdown()
    figure("Two workers over one", seconds[1] / seconds[2], form=".2f")


def run(scale, folder):
    if not shutil.which("weed"):
        print("(no `weed` on the PATH)", file=sys.stderr)
        return
    sizes = counting_bytes()
    empty_cache(folder)
    with Server(folder / "server") as server:
        for name, rows, mean in [("long", 2_000_000, 500), ("short", 4_000_000, 30), ("tiny", 100_000, 100)]:
            if not any(wanted(f"{name}, {case}") for case in ("shares", "cold", "warm", "restart")):
                continue
            dataset = tokens(int(rows * scale), mean)
            dataset.save(server.url(name))
            size = sum(info.size for info in files_of(server, name))
            print(f"{name}: {len(dataset):,} rows of {mean} tokens, {size / 1e6:,.0f} MB")
            if wanted(f"{name}, shares"):
                shares(server, folder, name, size, sizes)
            if name != "tiny" and (wanted(f"{name}, cold") or wanted(f"{name}, warm")):
                speed(server, folder, name, dataset, size)
            if wanted(f"{name}, restart") and name == "long":
                restart(server, folder, name, size)
        if wanted("flatness"):
            flatness(server, folder)
        if wanted("Ray"):
            on_ray(server, folder)
