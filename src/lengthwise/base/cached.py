"""A `cached_property` whose value never changes once a thread has seen it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """Two threads may both compute a value. Both then get the one that was ready first.

        Python's own would keep the later one, and so free arrays whose addresses a kernel may still hold.
        """

        def __init__(self, compute):
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __set_name__(self, owner, name):
            self._name = name

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = self._compute(instance)
            is_overridden = getattr(type(instance), self._name) is not self  # A subclass asks through `super`.
            return value if is_overridden else vars(instance).setdefault(self._name, value)


__all__ = ["cached_property"]
