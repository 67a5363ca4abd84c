"""Bearer tokens, from a file that may change."""

import hashlib
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from convserve.errors import InvalidArgument, Unauthenticated, shown
from convserve.server.security.watched_file import WatchedFile

log = logging.getLogger(__name__)

SHORTEST_TOKEN = 20
_LINE = re.compile(r"(run|admin)\s+([!-~]+)(\s+#.*)?", re.IGNORECASE)


class Tokens:
    """No message of this module holds a token, nor a line that might be one."""

    def __init__(self, path: Path) -> None:
        self._file = WatchedFile(path)
        self._roles: dict[bytes, str] = {}
        self.reload()
        if path.stat().st_mode & 0o004:
            log.warning("token_file_world_readable", extra={"file": str(path)})

    def reload(self) -> bool:
        """Admits just the lines that are sound now, then raises if any is not. True on a change."""
        data, unreadable = self._file.read()
        tokens, problem = parse_tokens(data)
        roles = {_digest(token): role for token, role in tokens.items()}
        changed, self._roles = roles != self._roles, roles
        if why := unreadable or problem:
            raise InvalidArgument(f"--token-file {shown(str(self._file.path))}: {why}.")
        return changed

    def role_of(self, metadata: Iterable[tuple[str, str | bytes]]) -> str:
        role = self._roles.get(presented_digest(metadata))
        if role is None:
            raise Unauthenticated("the token is not one that this server knows.")
        return role


def presented_digest(metadata: Iterable[tuple[str, str | bytes]]) -> bytes:
    header = next((value for key, value in metadata if key == "authorization"), "")
    scheme, _, token = str(header).partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated('this server needs the metadata "authorization: Bearer TOKEN".')
    return _digest(token.strip())


def parse_tokens(data: bytes) -> tuple[dict[str, str], str | None]:
    """The role of each token on a sound line, and the first thing that is wrong with the file."""
    roles: dict[str, str] = {}
    problems = []
    lines = data.decode("utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        match = _LINE.fullmatch(line)
        if match is None or match[2][0] in "\"'#":
            expected = '"run TOKEN" or "admin TOKEN" in UTF-8, with an unquoted ASCII token'
            problems.append(f"line {number} is not {expected}")
        elif len(match[2]) < SHORTEST_TOKEN:
            problems.append(
                f"the token on line {number} has fewer than {SHORTEST_TOKEN} characters; "
                "make one with `openssl rand -hex 32`"
            )
        elif roles.setdefault(match[2], match[1].lower()) != match[1].lower():
            roles[match[2]] = "run"
            problems.append(f"the token on line {number} already has the other role")
    if not roles:
        problems.append('it has no line "run TOKEN" or "admin TOKEN"')
    return roles, next(iter(problems), None)


def _digest(token: str) -> bytes:
    """Looking up a hash takes a time that says nothing about the token."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
