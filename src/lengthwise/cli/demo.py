"""Run the whole path, from a text file through a store to one epoch."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from lengthwise.batch.next_token import NextToken
from lengthwise.feed.loader import Loader
from lengthwise.formats.text.reader import read_text


def demo(file: Path | None) -> Iterator[str]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if file is None:
            file = Path(folder, "unicode-names.txt")
            names = (unicodedata.name(chr(point), "") for point in range(0x20000))
            file.write_text("\n".join(name for name in names if name and not name.startswith(("CJK", "HANGUL SYL"))))
        start = perf_counter()
        dataset = read_text(file, out=Path(folder, "store"))
        lengths, vocab = dataset.lengths(), dataset.vocab()
        yield f"Read {file.name} into a store in {perf_counter() - start:.2f} s."
        yield f"{len(dataset):,} rows of {lengths.min():,} to {lengths.max():,} characters; {len(vocab):,} ids."
        loader = Loader(dataset, NextToken("text"), max_tokens=max(4096, int(lengths.max()) + 1))
        batch = next(iter(loader))  # compiles the kernels, the first time
        first = vocab.decode(batch["inputs"][0])
        yield f"A batch has the shape {batch['inputs'].shape}, and starts with {first[:60]!r}."
        start, targets, places = perf_counter(), 0, 0
        for batch in loader:
            targets, places = targets + int(batch["lengths"].sum()), places + batch["targets"].size
        seconds = perf_counter() - start
        shuffled = Loader(dataset, NextToken("text"), batch_size=round(loader.rows_per_batch)).report().padding
        yield f"One epoch: {len(loader):,} batches, {targets:,} targets in {seconds * 1e3:.1f} ms."
        yield f"Speed: {len(loader) / seconds:,.0f} batches/s, {targets / seconds / 1e6:,.1f} million targets/s."
        padding = 1 - targets / places
        yield f"Padding: {padding:.1%}, against {shuffled:.1%} for shuffled batches of as many rows."
        yield f"Padding saved: a model has {1 - (1 - shuffled) / (1 - padding):.0%} fewer places to compute."
