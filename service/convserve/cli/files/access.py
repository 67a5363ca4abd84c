"""What reading and writing any user's file has in common."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError

from convserve.errors import Error, InvalidArgument, invalid, shown

DAMAGE = (
    EOFError,
    MemoryError,
    OSError,
    SyntaxError,
    TokenError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def handling(verb: str, path: Path, *more: type[Exception]) -> Iterator[None]:
    """Turns what goes wrong with a user's file into an error that names it."""
    expected: tuple[type[Exception], ...] = (*DAMAGE, *more)
    try:
        yield
    except Error:
        raise
    except expected as error:
        why = getattr(error, "strerror", None) or f"{error!s:.300}".rstrip(".")
        raise InvalidArgument(f"cannot {verb} {shown(str(path))}: {why}.") from None


def refuse_overwriting(field: str, written: Path, inputs: Iterable[Path | None]) -> None:
    """Compares the files themselves, so a link or another spelling of the path is no way round."""
    for path in inputs:
        with suppress(OSError):  # one of the two does not exist
            if path is not None and written.samefile(path):
                raise invalid(
                    field, str(written), f"a file other than the input {shown(str(path))}"
                )
