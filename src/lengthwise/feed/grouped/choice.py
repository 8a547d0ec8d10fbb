"""Decide whether a job is planned in groups, and whether its cache can hold them."""

import os
import warnings

from lengthwise.data.dataset import Dataset
from lengthwise.data.groups import Groups, origin_of
from lengthwise.data.store.cache import Cache
from lengthwise.data.store.store import Store
from lengthwise.feed.binding import Job
from lengthwise.plan.spec import Blocks, Nearby

# A local dataset within both of these is planned whole in moments, and mixes better so.
_FEW_ROWS = 1 << 20
_FEW_BYTES = 64 << 20


def groups_for(dataset: Dataset, job: Job) -> Groups | None:
    origin = origin_of(dataset)
    if origin is None or not len(dataset):
        return None
    blocks = Blocks() if job.order == "blocks" else job.order
    sizes = (blocks.size, blocks.window) if isinstance(blocks, Blocks) and blocks != Blocks() else None
    if not origin.is_streamed:
        stores = [source for source in origin.sources if isinstance(source, Store)]
        if not isinstance(blocks, Blocks) or any(store.manifest.index is None for store in stores):
            return None
        is_large = len(dataset) > _FEW_ROWS or sum(store.bytes for store in stores) > max(blocks.window, _FEW_BYTES)
        return Groups(dataset, origin, sizes, in_order=False) if is_large else None
    if isinstance(job.order, Nearby) or (job.order == "length" and job.step_size):
        raise ValueError(
            f"order={job.order!r} sorts all rows, and a streamed store has only some at hand. Leave it out."
        )
    groups = Groups(dataset, origin, sizes, in_order=job.order == "sequential")
    if job.order == "sequential" and not groups.is_rising:
        return None  # Its rows are fetched one extent at a time.
    for store in groups.stores:
        if isinstance(store.files, Cache):
            _check_cache(groups, store, store.files.most_bytes)
        if store.manifest.schema is None and len(groups) > 1 and job.order != "sequential":
            warnings.warn(
                f"{store.name} is in an earlier format, which has no blocks. So all of it is fetched once to count its "
                "rows' lengths, and a batch has rows of few shards. To upgrade it, `save` this dataset.",
                stacklevel=5,
            )
    return groups


def _check_cache(groups: Groups, store: Store, most: int) -> None:
    ranks, sizes = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), groups.byte_counts(store)
    needed = min((ranks + 1) * int(sizes.max()), int(sizes.sum()))
    if most < needed:
        raise ValueError(
            f"cache_bytes={most:,} is too small for {store.name}: {ranks} rank(s) on this machine each use a group of "
            f"blocks of up to {sizes.max():,} bytes, and fetch the next. Set it to {needed:,} or more, or make the "
            "groups smaller with order=Blocks(size, window)."
        )
