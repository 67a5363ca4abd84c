"""Bearer tokens, from a file that may change."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from convserve.errors import InvalidArgument, PermissionDenied, Unauthenticated, shown

_LINE = re.compile(r"(run|admin)\s+([!-~]+)(\s+#.*)?", re.IGNORECASE)


class Tokens:
    """No message of this class holds a token, nor a line that might be one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._roles: dict[bytes, str] = {}
        self.reload()
        if not self._roles:
            raise self._refusal('it has no line "run TOKEN" or "admin TOKEN"')

    def reload(self) -> bool:
        """Whether the tokens changed. If the file is unusable they stay, and this raises."""
        try:
            lines = self._path.read_text("utf-8-sig").splitlines()
        except OSError as error:
            raise self._refusal(str(error.strerror)) from None
        except UnicodeDecodeError:
            raise self._refusal("it is not UTF-8 text") from None
        roles: dict[bytes, str] = {}
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line or line.startswith("#"):
                continue
            match = _LINE.fullmatch(line)
            if match is None or match[2][0] in "\"'#":
                expected = '"run TOKEN" or "admin TOKEN", with an unquoted ASCII token'
                raise self._refusal(f"line {number} is not {expected}")
            role = match[1].lower()
            if roles.setdefault(_digest(match[2]), role) != role:
                raise self._refusal(f"the token on line {number} already has the other role")
        changed, self._roles = roles != self._roles, roles
        return changed

    def check(self, metadata: Iterable[tuple[str, str | bytes]], role: str) -> None:
        header = next((value for key, value in metadata if key == "authorization"), "")
        scheme, _, token = str(header).partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated('this server needs the metadata "authorization: Bearer TOKEN".')
        held = self._roles.get(_digest(token.strip()))
        if held is None:
            raise Unauthenticated("the token is not one that this server knows.")
        if held not in (role, "admin"):
            raise PermissionDenied("this call needs an admin token; the one given may only run.")

    def _refusal(self, why: str) -> InvalidArgument:
        return InvalidArgument(f"cannot use --token-file {shown(str(self._path))}: {why}.")


def _digest(token: str) -> bytes:
    """Looking up a hash takes a time that says nothing about the token."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
