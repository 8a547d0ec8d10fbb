"""Keep compiled kernels on disk, safely for many jobs that share a home folder.

Numba's own cache numbers its files through an index that it writes without a lock, so two jobs can give one number to
the code for two types. Here a file is named by what it was compiled for, and appears whole or not at all.
"""

import hashlib
import os
import pickle
from contextlib import suppress
from pathlib import Path

import numba
from numba.core import caching, serialize

from lengthwise.base.aliases import Foreign

# Kernels include the operations of this file, whose edits Numba would not notice.
_OPERATIONS = os.stat(Path(__file__).with_name("compiler.py")).st_mtime


class KernelCache(caching.FunctionCache):
    def _file(self, signature: Foreign, codegen: Foreign) -> tuple[Path, object]:
        """The file for a signature and a processor, and the versions that it must have been written with."""
        name = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()[:16]
        versions = numba.__version__, numba.config.BOUNDSCHECK, self._impl.locator.get_source_stamp(), _OPERATIONS
        return Path(self.cache_path, f"{self._impl.filename_base}.{name}.nbc"), versions

    def load_overload(self, signature: Foreign, context: Foreign) -> Foreign:
        context.refresh()
        path, versions = self._file(signature, context.codegen())
        with suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
            if pickle.load(file) == versions:
                return self._impl.rebuild(context, pickle.load(file))
        return None

    def save_overload(self, signature: Foreign, compiled: Foreign) -> None:
        path, versions = self._file(signature, compiled.codegen)
        scratch = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
        with suppress(OSError):  # On a full disk, the next process only compiles again.
            try:
                scratch.write_bytes(pickle.dumps(versions) + serialize.dumps(self._impl.reduce(compiled)))
                scratch.replace(path)
            finally:
                scratch.unlink(missing_ok=True)
