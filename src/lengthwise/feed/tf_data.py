"""A loader as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator

import numpy as np

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.base.checks import optional
from lengthwise.batch.key import BatchShape
from lengthwise.feed.builder import BatchBuilder
from lengthwise.plan.orders import Batches
from lengthwise.plan.spec import Sizing


def tf_dataset(
    passes: Callable[[], Iterator[Batch]],
    builder: BatchBuilder,
    sizing: Sizing,
    plan: Batches,
    steps: int,
    select: Callable[[Batch], object] | None,
) -> Foreign:
    tf = optional("tensorflow")
    usual = builder.of_epoch(0, sizing, BatchShape())(plan.items, plan.packs, 0, plan.table[0, 0].tolist())
    # Transforms may change any shape, so find the axes that vary by making one batch far wider.
    widths = {key.name: 2 * int(key.row_lengths.max()) + 64 for key in builder.gather.padded}
    fill = builder.gather.filler(BatchShape(widths=widths))
    wide = builder.transformed(fill(plan.items[:1], None if plan.packs is None else np.arange(2)), [0, 0])

    def spec(key: str) -> Foreign:
        one, other = np.asarray(usual[key]), np.asarray(wide[key])
        shape = [size if axis and size == other.shape[axis] else None for axis, size in enumerate(one.shape)]
        return tf.TensorSpec(shape, tf.string if one.dtype.kind in "OSU" else one.dtype)

    data = tf.data.Dataset.from_generator(passes, output_signature={key: spec(key) for key in usual})
    data = data.apply(tf.data.experimental.assert_cardinality(steps))
    return data if select is None else data.map(select)
