"""Change the Trainer for the length of one call."""

from collections.abc import Iterator
from contextlib import contextmanager

_UNSET = object()


@contextmanager
def patched(target: object, **values: object) -> Iterator[None]:
    """Set attributes on an instance. A method that is set so comes before those of all classes, a user's own too."""
    before = {name: vars(target).get(name, _UNSET) for name in values}
    vars(target).update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _UNSET:
                del vars(target)[name]
            else:
                vars(target)[name] = value
