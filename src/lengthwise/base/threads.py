"""Run a function over a stream on threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice


def in_order[Task, Result](
    submit: Callable[[Task], Future[Result]], tasks: Iterable[Task], ahead: int
) -> Generator[Result]:
    """The results of `tasks` in order, with at most `ahead` more of them under way."""
    pending: deque[Future[Result]] = deque()
    for task in tasks:
        pending.append(submit(task))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def on_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], threads: int, ahead: int | None = None
) -> Generator[Result]:
    """Like `map`. Errors reach the caller, and closing the generator ends its threads."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="lengthwise")
    process = os.getpid()
    try:
        for result in in_order(lambda task: pool.submit(function, task), tasks, ahead or 2 * threads):
            yield result
            check_not_forked(process)
    finally:
        if os.getpid() == process:
            pool.shutdown(cancel_futures=True)


def check_not_forked(process: int) -> None:
    """A forked child has none of its parent's threads, so it would wait for them for ever."""
    if os.getpid() != process:
        raise RuntimeError("This iterator runs on threads, which a fork leaves behind. Start a new pass in the child.")


def on_threads_if_several[Task, Result](
    function: Callable[[Task], Result], tasks: Iterator[Task], threads: int
) -> Generator[Result]:
    """A single task is done sooner than a thread starts."""
    first = list(islice(tasks, 2))
    tasks = chain(first, tasks)
    if len(first) > 1 and threads > 1:
        yield from on_threads(function, tasks, threads)
    else:
        yield from in_turn(function, tasks)


def in_turn[Task, Result](function: Callable[[Task], Result], tasks: Iterable[Task]) -> Generator[Result]:
    """Like `map`, which would take a StopIteration from the function for the end of the data. Here it is an error."""
    for task in tasks:
        yield function(task)
