"""The server's own certificate, from files that may change."""

import math
import ssl
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import grpc

from convserve.errors import InvalidArgument, shown


class ServerCertificate:
    """`client_roots` gives the PEM certificates that a client's must be signed by, if any."""

    def __init__(self, cert: Path, key: Path, client_roots: Callable[[], bytes | None]) -> None:
        self._cert, self._key, self._client_roots = cert, key, client_roots
        self._pair = b"", b""
        self.reload()

    @property
    def chain(self) -> bytes:
        return self._pair[1]

    def reload(self) -> bool:
        """Whether the files changed. If they are unusable the old ones stay, and this raises."""
        pair = self._read()
        if pair == self._pair:
            return False
        self._check()
        if pair != self._read():  # what was checked is not what was read
            return self.reload()
        self._pair = pair
        return True

    def credentials(self) -> grpc.ServerCredentials:
        """For one listener. gRPC asks for news at every handshake."""
        in_use = [self._pair], self._client_roots()

        def news() -> Any:  # a configuration, or None
            nonlocal in_use
            before, in_use = in_use, ([self._pair], self._client_roots())
            return None if in_use == before else grpc.ssl_server_certificate_configuration(*in_use)

        first = grpc.ssl_server_certificate_configuration(*in_use)
        return grpc.dynamic_ssl_server_credentials(first, news, in_use[1] is not None)

    def _read(self) -> tuple[bytes, bytes]:
        try:
            return self._key.read_bytes(), self._cert.read_bytes()
        except OSError as error:
            raise InvalidArgument(
                f"cannot read {shown(error.filename)}: {error.strerror}."
            ) from None

    def _check(self) -> None:
        """gRPC would say only that the port cannot be bound."""
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self._cert, self._key, "")
        except OSError as error:
            raise InvalidArgument(
                "--tls-cert and --tls-key must be a PEM certificate and its unencrypted key: "
                f"{error.strerror}."
            ) from None


@lru_cache(maxsize=4)
def first_expiry(pem: bytes) -> float:
    from cryptography import x509  # 10 MB resident, so not before the first scrape

    try:
        certificates = x509.load_pem_x509_certificates(pem)
    except ValueError:
        return math.nan
    return min(it.not_valid_after_utc.timestamp() for it in certificates)
