"""/dev/shm: a file system in memory, with a size of its own, that the whole machine shares."""

import os

from .._base.harmless import suppress
from . import process

_FOLDER = "/dev/shm"
_BLOCK = 512  # the unit of st_blocks


def free_bytes() -> int:
    status = os.statvfs(_FOLDER)
    return status.f_bavail * status.f_frsize


def used_bytes() -> int:
    """Return what all files take, also those that have lost their name. 0 without the folder."""
    with suppress(OSError):
        status = os.statvfs(_FOLDER)
        return (status.f_blocks - status.f_bfree) * status.f_frsize
    return 0


def file_bytes() -> int:
    """Return what this user's named files take. They outlast the process that made them."""
    return _bytes_in(_FOLDER) if used_bytes() else 0


def unmapped_bytes() -> int:
    """Return the same, less the shared memory that this process maps, which has its own meter."""
    named = file_bytes()
    return max(named - process.shared_bytes(), 0) if named else 0


def _bytes_in(folder: str) -> int:
    total = 0
    user = os.geteuid()
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):  # it has just been removed
                status = entry.stat(follow_symlinks=False)
                if user in (0, status.st_uid):
                    is_folder = entry.is_dir(follow_symlinks=False)
                    total += _bytes_in(entry.path) if is_folder else _BLOCK * status.st_blocks
    return total
