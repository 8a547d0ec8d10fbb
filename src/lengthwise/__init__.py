"""Training batches from text, speech and sensor files: as fast as sorted, as good as shuffled."""

from lengthwise.dataset.dataset import Dataset, concat
from lengthwise.dataset.vocab import Vocab
from lengthwise.export.tfrecord import write_tfrecord as _write_tfrecord
from lengthwise.feed.loader import Loader
from lengthwise.feed.sampler import BatchSampler
from lengthwise.feed.weights import Balance
from lengthwise.layout.context import Context
from lengthwise.layout.next_token import NextToken
from lengthwise.layout.packed import Packed
from lengthwise.layout.padded import Padded
from lengthwise.layout.transducer import Transducer, fits_ctc
from lengthwise.layout.windows import Windows
from lengthwise.plan.spec import Blocks, Nearby
from lengthwise.read.audio.reader import read_audio
from lengthwise.read.objects import from_arrow, from_rows
from lengthwise.read.text import read_text
from lengthwise.read.tfrecord.reader import read_tfrecord
from lengthwise.read.traces.reader import read_traces
from lengthwise.signal.augment import SpecAugment
from lengthwise.signal.logmel import LogMel
from lengthwise.signal.normalize import Normalize
from lengthwise.store.reader import load, verify
from lengthwise.store.writer import write_store as _write_store

Dataset.writers.update(store=_write_store, tfrecord=_write_tfrecord)

__all__ = [
    "Balance",
    "BatchSampler",
    "Blocks",
    "Context",
    "Dataset",
    "Loader",
    "LogMel",
    "Nearby",
    "NextToken",
    "Normalize",
    "Packed",
    "Padded",
    "SpecAugment",
    "Transducer",
    "Vocab",
    "Windows",
    "concat",
    "fits_ctc",
    "from_arrow",
    "from_rows",
    "load",
    "read_audio",
    "read_text",
    "read_tfrecord",
    "read_traces",
    "verify",
]
