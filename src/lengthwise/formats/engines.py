"""Where a reader's tasks run, and its shards are written. Both engines give the results in order."""

import os
import shutil
import site
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Literal, get_args

from lengthwise.base.aliases import Foreign
from lengthwise.base.checks import cores, one_of, optional, whole
from lengthwise.base.threads import in_order, on_threads_if_several
from lengthwise.data.rows import Rows
from lengthwise.data.store.jobs import OneThread, Piece
from lengthwise.data.store.manifest import Manifest
from lengthwise.data.store.places import Place

Engine = Literal["threads", "ray"]


class Threads(OneThread):
    def __init__(self, workers: int | None) -> None:
        super().__init__()
        self._workers = workers or cores()

    def pieces[Task](self, read: Callable[[Task], Rows], tasks: Iterator[Task]) -> Generator[Piece]:
        return on_threads_if_several(lambda task: Piece.of(read(task)), tasks, self._workers)

    def rows_of(self, piece: Piece) -> Rows:
        return piece.rows


class Ray:
    """Rows go from the workers that read them to the one that writes their shard. If one dies, Ray redoes its work."""

    def __init__(self, ray: ModuleType, workers: int | None) -> None:
        self._ray = ray
        self._ahead = workers or 2 * int(ray.cluster_resources().get("CPU", 1))
        self.at_once = max(self._ahead // 2, 1)
        self._read, self._write = ray.remote(num_returns=2)(_read), ray.remote(_write)
        self._writing: deque[Foreign] = deque(maxlen=self.at_once)

    def pieces[Task](self, read: Callable[[Task], Rows], tasks: Iterator[Task]) -> Generator[Piece]:
        shared, references = self._ray.put(read), deque[Foreign]()

        def submit(task: Task) -> Future[Piece]:
            piece, rows = self._read.remote(shared, task)
            references.append(rows)
            return piece.future()

        with self._own_errors():
            for piece in in_order(submit, tasks, self._ahead):
                yield piece._replace(rows=references.popleft())

    def rows_of(self, piece: Piece) -> Rows:
        return self._value(piece.rows)

    def _value(self, given: Foreign) -> Foreign:
        with self._own_errors():
            return self._ray.get(given) if isinstance(given, self._ray.ObjectRef) else given

    def submit(self, job: Callable[..., Manifest], place: Place, *args: object) -> Callable[[], Manifest]:
        self._writing.append(result := self._write.remote(job, place, *args))
        # A folder that only this machine sees is written by this process.
        return lambda: self._value(result) or job(place, *map(self._value, args))

    def settle(self) -> None:
        self._ray.wait(list(self._writing), num_returns=len(self._writing))

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from None


def _read[Task](read: Callable[[Task], Rows], task: Task) -> tuple[Piece, Rows]:
    rows = read(task)
    return Piece.of(rows)._replace(rows=None), rows


def _write(job: Callable[..., Manifest], place: Place, *args: object) -> Manifest | None:
    return job(place, *args) if place.is_reachable() else None


@contextmanager
def started(engine: Engine, workers: int | None) -> Iterator[Threads | Ray]:
    one_of("engine", engine, get_args(Engine))
    workers = None if workers is None else whole("workers", workers)
    if engine == "threads":
        yield Threads(workers)
        return
    with _connected() as ray:
        yield Ray(ray, workers)


@contextmanager
def _connected() -> Iterator[ModuleType]:
    """Ray as the user has set it up; else the cluster at RAY_ADDRESS, or an instance of our own, for one run."""
    ray = sys.modules.get("ray")
    if ray is not None and ray.is_initialized():
        yield ray
        return
    address = os.environ.get("RAY_ADDRESS", "local")
    with TemporaryDirectory() as home:
        with private_ray(home) if address == "local" else nullcontext():
            ray = optional("ray", "ray")
            ray.init(address, logging_level="warning", include_dashboard=False if address == "local" else None)
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def private_ray(home: str) -> Iterator[None]:
    """The environment in which Ray starts on loopback, reports no usage, and asks no cloud metadata service."""
    # Even with usage reports off, Ray probes for a cloud provider unless this file is in its home folder.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    usual, ours = Path.home() / ".ray", Path(home, ".ray")  # a process keeps its access token, so that must stay one
    if usual.is_dir():
        shutil.copytree(usual, ours)
    private = {
        "HOME": home,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    before = {name: os.environ[name] for name in private if name in os.environ}
    os.environ.update(private)
    try:
        yield
    finally:
        for name in private:
            del os.environ[name]
        os.environ.update(before)
        if (ours / "auth_token").exists() and not (usual / "auth_token").exists():
            shutil.copytree(ours, usual, dirs_exist_ok=True)
