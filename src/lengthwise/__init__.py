"""Training batches from text, speech and sensor files: as fast as sorted, as good as shuffled."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lengthwise.batch.audio_inputs import AudioInputs
    from lengthwise.batch.forecast import Forecast
    from lengthwise.batch.gather import Gather
    from lengthwise.batch.key import Key
    from lengthwise.batch.layout import Layout
    from lengthwise.batch.model_inputs import ModelInputs
    from lengthwise.batch.next_token import Context, NextToken
    from lengthwise.batch.packed import Packed
    from lengthwise.batch.padded import Padded
    from lengthwise.batch.transducer import Transducer, fits_ctc
    from lengthwise.batch.windows import Windows
    from lengthwise.data.column import Column
    from lengthwise.data.dataset import Dataset, concat, load, verify
    from lengthwise.data.effects import Effect
    from lengthwise.data.field import Field
    from lengthwise.data.vocab import Vocab
    from lengthwise.feed.loader import Loader
    from lengthwise.feed.sampler import BatchSampler
    from lengthwise.feed.steps import Step, Steps
    from lengthwise.feed.weights import Balance
    from lengthwise.formats.audio.reader import read_audio
    from lengthwise.formats.chat.reader import read_chat
    from lengthwise.formats.objects.reader import from_arrow, from_rows
    from lengthwise.formats.runner import read_with
    from lengthwise.formats.text.reader import read_text
    from lengthwise.formats.tfrecord.reader import read_tfrecord
    from lengthwise.formats.traces.reader import read_traces
    from lengthwise.plan.spec import Blocks, Nearby
    from lengthwise.signal.augment import SpecAugment
    from lengthwise.signal.logmel import LogMel
    from lengthwise.signal.normalize import Normalize
    from lengthwise.signal.perturb import Jitter, Scale, TimeWarp
    from lengthwise.signal.waveform import Crop, Gain, Noise, Reverb, Speed

# A name's module is imported when the name is first used, so that a command loads only what it needs.
_NAMES = {
    "batch.audio_inputs": ["AudioInputs"],
    "batch.forecast": ["Forecast"],
    "batch.gather": ["Gather"],
    "batch.key": ["Key"],
    "batch.layout": ["Layout"],
    "batch.model_inputs": ["ModelInputs"],
    "batch.next_token": ["Context", "NextToken"],
    "batch.packed": ["Packed"],
    "batch.padded": ["Padded"],
    "batch.transducer": ["Transducer", "fits_ctc"],
    "batch.windows": ["Windows"],
    "data.column": ["Column"],
    "data.dataset": ["Dataset", "concat", "load", "verify"],
    "data.effects": ["Effect"],
    "data.field": ["Field"],
    "data.vocab": ["Vocab"],
    "feed.loader": ["Loader"],
    "feed.sampler": ["BatchSampler"],
    "feed.steps": ["Step", "Steps"],
    "feed.weights": ["Balance"],
    "formats.audio.reader": ["read_audio"],
    "formats.chat.reader": ["read_chat"],
    "formats.objects.reader": ["from_arrow", "from_rows"],
    "formats.runner": ["read_with"],
    "formats.text.reader": ["read_text"],
    "formats.tfrecord.reader": ["read_tfrecord"],
    "formats.traces.reader": ["read_traces"],
    "plan.spec": ["Blocks", "Nearby"],
    "signal.augment": ["SpecAugment"],
    "signal.logmel": ["LogMel"],
    "signal.normalize": ["Normalize"],
    "signal.perturb": ["Jitter", "Scale", "TimeWarp"],
    "signal.waveform": ["Crop", "Gain", "Noise", "Reverb", "Speed"],
}

__all__ = [
    "AudioInputs",
    "Balance",
    "BatchSampler",
    "Blocks",
    "Column",
    "Context",
    "Crop",
    "Dataset",
    "Effect",
    "Field",
    "Forecast",
    "Gain",
    "Gather",
    "Jitter",
    "Key",
    "Layout",
    "Loader",
    "LogMel",
    "ModelInputs",
    "Nearby",
    "NextToken",
    "Noise",
    "Normalize",
    "Packed",
    "Padded",
    "Reverb",
    "Scale",
    "SpecAugment",
    "Speed",
    "Step",
    "Steps",
    "TimeWarp",
    "Transducer",
    "Vocab",
    "Windows",
    "concat",
    "fits_ctc",
    "from_arrow",
    "from_rows",
    "load",
    "read_audio",
    "read_chat",
    "read_text",
    "read_tfrecord",
    "read_traces",
    "read_with",
    "verify",
]


def __getattr__(name: str) -> object:
    for module, names in _NAMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"lengthwise.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'lengthwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
