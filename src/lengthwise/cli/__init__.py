"""The `lengthwise` command."""

import gc
import sys

from lengthwise.cli.commands import app
from lengthwise.cli.shared import say
from lengthwise.cli.terminal import printable


def main() -> None:
    try:
        app(prog_name="lengthwise")
    except (ValueError, OSError, ImportError, MemoryError) as error:
        say([f"Error: {printable(error) or 'out of memory'}"], sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # or Python spends a tenth of a short command collecting objects on its way out
