"""A loader as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lengthwise.base.checks import optional
from lengthwise.batch.base import Batch, Frame
from lengthwise.feed.maker import Maker
from lengthwise.plan.orders import Batches


def tf_dataset(
    passes: Callable[[], Iterator[Batch]], maker: Maker, plan: Batches, steps: int, select: Callable[..., Any] | None
) -> Any:
    tf = optional("tensorflow")
    usual = maker.of_epoch(0, plan, np.empty)(plan.table[0, 0].tolist())
    # Transforms may change any shape, so find the axes that vary by making one batch far wider.
    widths = {name: 2 * int(lengths.max()) + 64 for name, lengths in maker.padded.items()}
    wide = maker.make(plan.items[:1], Frame(widths=widths), None if plan.packs is None else np.arange(2), 0)

    def spec(key: str) -> Any:
        one, other = np.asarray(usual[key]), np.asarray(wide[key])
        shape = [
            size if axis and size == same else None for axis, (size, same) in enumerate(zip(one.shape, other.shape))
        ]
        return tf.TensorSpec(shape, tf.string if one.dtype.kind in "OSU" else one.dtype)

    data = tf.data.Dataset.from_generator(passes, output_signature={key: spec(key) for key in usual})
    data = data.apply(tf.data.experimental.assert_cardinality(steps))
    return data if select is None else data.map(select)
