"""Where a reader's tasks run. Both engines give the results in order."""

import os
import shutil
import site
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Literal

from lengthwise.base.checks import cores, optional
from lengthwise.base.threads import Task, in_order, on_threads_if_several
from lengthwise.data.rows import Rows

Engine = Literal["threads", "ray"]


def _on_threads(
    read: Callable[[Task], Rows], tasks: Iterator[Task], workers: int | None
) -> Generator[Rows, None, None]:
    return on_threads_if_several(read, tasks, workers or cores())


def _on_ray(read: Callable[[Task], Rows], tasks: Iterator[Task], workers: int | None) -> Generator[Rows, None, None]:
    with _connected() as ray:
        remote, shared = ray.remote(_call), ray.put(read)  # Ray runs a task again if its worker dies
        ahead = workers or 2 * int(ray.cluster_resources().get("CPU", 1))
        try:
            yield from in_order(lambda task: remote.remote(shared, task).future(), tasks, ahead)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None


def _call(read: Callable[[Task], Rows], task: Task) -> Rows:
    return read(task)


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


ENGINES = {"threads": _on_threads, "ray": _on_ray}
