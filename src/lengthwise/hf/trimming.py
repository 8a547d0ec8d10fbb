"""Rows that were padded to one length when they were tokenized: train on them without that padding."""

import numpy as np
import torch

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.data.vocab import IGNORE
from lengthwise.hf.lengths import Unsuited, computes_rows, padded_already
from lengthwise.plan.spec import Items

_ROWS_AT_ONCE = 1024


def trimmed(batch: Batch) -> Batch:
    """Without the last positions, as far as no row attends to them or has a label there."""
    mask: Foreign = batch["attention_mask"]
    is_wide = {name: torch.is_tensor(value) and value.shape[:2] == mask.shape for name, value in batch.items()}
    is_used = mask != 0
    if is_wide.get("labels"):
        is_used |= (batch["labels"] != IGNORE).reshape(*mask.shape, -1).any(dim=2)
    width = int(_widths(is_used.numpy()).max())
    return {name: value[:, :width].contiguous() if is_wide[name] else value for name, value in batch.items()}


def _widths(is_used: np.ndarray) -> np.ndarray:
    """A row that uses no position keeps them all."""
    return (is_used.shape[1] - is_used[:, ::-1].argmax(axis=1)).astype(np.int32)


def trimmed_items(stock: Foreign, padded: Items) -> Items:
    """The lengths that the rows of the stock loader have by their attention masks."""
    dataset, width = stock.dataset, int(np.max(padded.lengths))
    if "attention_mask" not in dataset[0] or np.shape(dataset[0]["attention_mask"]) != (width,):
        raise padded_already(padded)
    if computes_rows(dataset):
        masks = (np.asarray(dataset[row]["attention_mask"]) for row in range(len(dataset)))
    else:
        tables = dataset.with_format("arrow", columns=["attention_mask"]).iter(_ROWS_AT_ONCE)
        masks = (table["attention_mask"].combine_chunks().flatten().to_numpy(False) for table in tables)
    lengths = np.concatenate([_widths(each.reshape(-1, width) != 0) for each in masks])
    with torch.random.fork_rng(devices=[]):
        shortest = stock.collate_fn([dataset[int(lengths.argmin())]])
    if "attention_mask" not in shortest or trimmed(shortest)["attention_mask"].shape[1] >= width:
        raise Unsuited(f"its rows are all {width} long, and none ends in padding whose labels are -100")
    return Items(len(dataset), lengths)
