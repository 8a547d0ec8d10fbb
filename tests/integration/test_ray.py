import numpy as np
import pytest
import soundfile
from helpers import linux_only, need, python
from speech.sounds import tar

import lengthwise as lw

need("ray")
pytestmark = linux_only

CLUSTER = """
import os, sys, tempfile
from pathlib import Path
import lengthwise as lw
from lengthwise.data.store import jobs as store_jobs
from lengthwise.formats.engines import private_ray

folder = Path(sys.argv[1])

def words(line):
    if "RAY_JOB_ID" in os.environ and line == "first":
        import ray
        (folder / f"node-{ray.get_runtime_context().get_node_id()}").touch()
    if "RAY_JOB_ID" in os.environ and line == "deadly" and not (folder / "killed").exists():
        (folder / "killed").touch()
        os.kill(os.getpid(), 9)
    return line.split()

jobs = {
    "words": lambda **run: lw.read_text(folder / "text", tokenizer=words, **run),
    "chars": lambda **run: lw.read_text(folder / "text", **run),
    "audio": lambda **run: lw.read_audio(folder / "audio", lw.LogMel(), **run),
    "tar": lambda **run: lw.read_audio(folder / "shards", **run),
    "segments": lambda **run: lw.read_audio(folder / "segments.csv", **run),
    "traces": lambda **run: lw.read_traces(folder / "traces", 10, **run),
    "tfrecord": lambda **run: lw.read_tfrecord(folder / "records", **run),
}
with tempfile.TemporaryDirectory() as home, private_ray(home):
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
        ray.init(cluster.address)
        for name, job in jobs.items():
            for engine in ("threads", "ray"):
                job(out=folder / f"{name}-{engine}", engine=engine, shard_bytes=10_000)
        written, encoded = [], store_jobs.encoded
        store_jobs.encoded = lambda *args: written.append(args) or encoded(*args)
        jobs["chars"](out=folder / "by-workers", engine="ray", shard_bytes=10_000)
        print("shards that the driver wrote to a folder:", len(written))
        jobs["words"](out=(folder / "words-url").as_uri(), engine="ray", shard_bytes=10_000)
        print("and to a URL that only it has:", bool(written))
        try:
            lw.read_text(folder / "text", vocab=lw.Vocab.build("char", "a"), engine="ray")
        except ValueError as error:
            print(error)
    finally:
        ray.shutdown()
        cluster.shutdown()
"""


@pytest.fixture
def corpus(write, tmp_path):
    for number in range(60):
        write(
            f"text/{number:02}.txt",
            "first\n" + f"word {chr(0x100 + number)}{number}\n" * 2000 + "deadly" * (number == 9),
        )
    for number in range(70):
        soundfile.write(write(f"audio/{number % 2}/{number}.wav", b""), np.sin(np.arange(800 + number)), 8000)
    clips = [(f"{number}.wav", (tmp_path / f"audio/{number % 2}/{number}.wav").read_bytes()) for number in range(70)]
    write("shards/a.tar", tar(clips)), write("shards/b.tar.gz", tar(clips, "w:gz"))
    write("segments.csv", "path,start,end\n" + "audio/0/0.wav,0.01,0.02\naudio/1/1.wav,0,0.03\n" * 50)
    write("traces/walk/a.csv", "t,x\n0,1\n0.2,3\n")
    lw.from_rows({"x": [n]} for n in range(9)).to_tfrecord(tmp_path / "records", shards=3)
    return tmp_path


def test_two_nodes_and_a_killed_worker_give_the_local_store(corpus):
    shown = python(CLUSTER, corpus).stdout
    assert (corpus / "killed").exists() and len(list(corpus.glob("node-*"))) == 2
    for name in ("words", "chars", "audio", "tar", "segments", "traces", "tfrecord"):
        assert (corpus / f"{name}-ray/manifest.json").read_bytes() == (
            corpus / f"{name}-threads/manifest.json"
        ).read_bytes()
        assert len(lw.verify(corpus / f"{name}-ray"))
    assert "wrote to a folder: 0" in shown and "only it has: True" in shown
    assert (corpus / "words-url/manifest.json").read_bytes() == (corpus / "words-ray/manifest.json").read_bytes()
    assert "00.txt, line 1: 'f'" in shown and "Traceback" not in shown


def test_a_local_instance_by_default(write, tmp_path):
    code = """
import os, sys, lengthwise as lw
before = os.environ["HOME"]
print([lw.read_text(sys.argv[1], engine="ray").lengths().tolist() for _ in range(2)], os.environ["HOME"] == before)
"""
    assert python(code, write("a.txt", "ab\nc\n")).stdout.splitlines()[-1] == "[[2, 1], [2, 1]] True"
