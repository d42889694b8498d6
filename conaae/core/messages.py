"""The package's logger, its progress bars, and a helper for error messages."""

import logging
import sys
from collections.abc import Iterable
from itertools import islice

from tqdm import tqdm

BAR_DELAY_SECONDS = 0.5


class _CurrentStderr(logging.Handler):
    """Looks the stream up at each message, since notebooks and test runners replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


logger = logging.getLogger("conaae")
logger.addHandler(_CurrentStderr())
logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def progress_bar(description: str, total: int, *, show: bool = True) -> tqdm:
    """A bar that appears only if the work takes a while and the logger is at INFO."""
    quiet = not (show and logger.isEnabledFor(logging.INFO))
    return tqdm(desc=description, total=total, delay=BAR_DELAY_SECONDS, mininterval=0.5, leave=False, disable=quiet)


def examples(names: Iterable[object], at_most: int = 5) -> str:
    """The first few names, quoted."""
    first = [repr(str(name)) for name in islice(names, at_most + 1)]
    return ", ".join(first[:at_most]) + (", ..." if len(first) > at_most else "")
