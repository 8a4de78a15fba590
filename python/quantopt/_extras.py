"""The optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from ._error import Error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Error(f"{error}; run: pip install 'quantopt[{extra}]'") from error
