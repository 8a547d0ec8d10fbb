"""Input past these limits is refused before it can exhaust memory."""

LINE_BYTES = 64 << 20
RECORD_BYTES = 1 << 30  # one TFRecord
AUDIO_SECONDS = 6 * 3600  # one row
ROW_VALUES = 1 << 29  # one row, after resampling

# A compressed file may grow to FREE_BYTES, and beyond that to RATIO times the bytes that were read of it.
UNPACKED_FREE_BYTES = 256 << 20
UNPACKED_RATIO = 200
