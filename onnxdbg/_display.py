"""Hooks that `_ui` fills in, so that results can show themselves without importing it."""

from functools import singledispatch
from typing import Any, TypeAlias

# What a notebook shows, by MIME type. It may come with its metadata.
Bundle: TypeAlias = dict[str, Any] | tuple[dict[str, Any], dict[str, Any]]


@singledispatch
def mimebundle(subject: object) -> Bundle:
    """What a notebook shows for `subject`."""
    return {"text/plain": repr(subject)}


@singledispatch
def html_page(subject: object) -> str:
    """`subject` as a page that needs no kernel and no network."""
    raise TypeError(f"No page is registered for {type(subject).__name__}.")


@singledispatch
def html_summary(subject: object) -> str:
    """`subject` as a small piece of static HTML, which a saved notebook keeps."""
    raise TypeError(f"No summary is registered for {type(subject).__name__}.")
