"""The server's certificate, from files that may change."""

import ssl
from pathlib import Path
from typing import Any

import grpc

from convserve.errors import InvalidArgument, shown


class Certificates:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._content: list[bytes] = []
        self._configuration: grpc.ServerCertificateConfiguration
        self.reload()

    def reload(self) -> bool:
        """Whether the files changed. If they are unusable the old ones stay, and this raises."""
        content = self._read()
        if content == self._content:
            return False
        self._check()
        if content != self._read():  # what was checked is not what was read
            return self.reload()
        cert, key, *roots = self._content = content
        self._configuration = grpc.ssl_server_certificate_configuration([(key, cert)], *roots)
        return True

    def credentials(self) -> grpc.ServerCredentials:
        """For one listener. gRPC asks for news at every handshake."""
        in_use = self._configuration

        def news() -> Any:  # a configuration, or None
            nonlocal in_use
            before, in_use = in_use, self._configuration
            return None if in_use is before else in_use

        return grpc.dynamic_ssl_server_credentials(in_use, news, self._client_ca is not None)

    def _read(self) -> list[bytes]:
        try:
            return [it.read_bytes() for it in (self._cert, self._key, self._client_ca) if it]
        except OSError as error:
            raise InvalidArgument(
                f"cannot read {shown(error.filename)}: {error.strerror}."
            ) from None

    def _check(self) -> None:
        """gRPC would say only that the port cannot be bound."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        expected = "--tls-cert and --tls-key must be a PEM certificate and its unencrypted key"
        try:
            context.load_cert_chain(self._cert, self._key, password="")
            expected = "--tls-client-ca must hold PEM certificates"
            if self._client_ca:
                context.load_verify_locations(self._client_ca)
        except OSError as error:
            raise InvalidArgument(f"{expected}: {error.strerror}.") from None
