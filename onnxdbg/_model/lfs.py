"""Explains the placeholder that a clone without Git LFS has in place of a large file."""

from pathlib import Path

ADVICE = "is a Git LFS pointer. Fetch the real file with `git lfs pull`."
PREFIX = b"version https://git-lfs"


def is_pointer(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(PREFIX)) == PREFIX
