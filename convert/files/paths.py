"""Tells whether a path exists, is a file or is a folder, and raises if the system cannot say.

pathlib's methods of these names return False after any error, so a path without permission would look missing.
"""

import errno
import stat
from pathlib import Path

NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL)


def exists(path: Path) -> bool:
    return _mode(path) is not None


def is_file(path: Path) -> bool:
    mode = _mode(path)
    return mode is not None and stat.S_ISREG(mode)


def is_dir(path: Path) -> bool:
    mode = _mode(path)
    return mode is not None and stat.S_ISDIR(mode)


def _mode(path: Path) -> int | None:
    """Return the mode of what is at the path, or None if nothing is."""
    try:
        return path.stat().st_mode
    except ValueError:  # It holds a character that no path can.
        return None
    except OSError as error:
        if error.errno in NOTHING_THERE:
            return None
        raise
