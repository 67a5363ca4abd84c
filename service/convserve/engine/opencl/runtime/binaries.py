"""Program binaries on disk: a SHA-256 checksum, then the driver's bytes.

The folder is disposable. Whatever goes wrong with it costs a build and nothing else.
"""

import contextlib
import hashlib
import logging
import os
import uuid
from pathlib import Path

_log = logging.getLogger(__name__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _checksum(key: str, binary: bytes) -> bytes:
    # With the key in it, a file under another's name counts as damaged.
    return hashlib.sha256(key.encode() + binary).digest()


class BinaryCache:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._warned = False

    def load(self, key: str) -> bytes | None:
        if self._folder is None:
            return None
        try:
            content = (self._folder / key).read_bytes()
        except OSError:
            return None
        checksum, binary = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return binary if checksum == _checksum(key, binary) else None

    def store(self, key: str, binary: bytes) -> None:
        if self._folder is None or not binary:
            return
        draft = self._folder / f".{uuid.uuid4().hex}"
        try:
            self._folder.mkdir(0o770, parents=True, exist_ok=True)
            draft.touch(0o660)
            draft.write_bytes(_checksum(key, binary) + binary)
            os.replace(draft, self._folder / key)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            if not self._warned:
                self._warned = True
                _log.warning("OpenCL programs will be built again after a restart: %s", error)
