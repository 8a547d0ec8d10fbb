"""Run a function over a stream on threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def in_order(
    submit: Callable[[Task], Future[Result]], tasks: Iterable[Task], ahead: int
) -> Generator[Result, None, None]:
    """The results of `tasks` in order, with at most `ahead` more of them under way."""
    pending: deque[Future[Result]] = deque()
    for task in tasks:
        pending.append(submit(task))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def on_threads(
    function: Callable[[Any], Result], tasks: Iterable[Any], threads: int, ahead: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`. Errors reach the caller, and closing the generator ends its threads."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="lengthwise")
    try:
        yield from in_order(lambda task: pool.submit(function, task), tasks, ahead or 2 * threads)
    finally:
        pool.shutdown(cancel_futures=True)


def on_threads_if_several(
    function: Callable[[Any], Result], tasks: Iterator[Any], threads: int
) -> Generator[Result, None, None]:
    """A single task is done sooner than a thread starts."""
    first = list(islice(tasks, 2))
    tasks = chain(first, tasks)
    if len(first) > 1 and threads > 1:
        yield from on_threads(function, tasks, threads)
    else:
        yield from in_turn(function, tasks)


def in_turn(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Generator[Result, None, None]:
    """Like `map`, which would take a StopIteration from the function for the end of the data. Here it is an error."""
    for task in tasks:
        yield function(task)
