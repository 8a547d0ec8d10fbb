"""Training batches from text, speech and sensor files: as fast as sorted, as good as shuffled."""

from lengthwise.dataset.dataset import Dataset, concat
from lengthwise.dataset.vocab import Vocab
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
from lengthwise.read.objects import from_arrow, from_rows
from lengthwise.read.text import read_text
from lengthwise.store.reader import load, verify
from lengthwise.store.writer import write_store as _write_store

Dataset.writers.update(store=_write_store)
