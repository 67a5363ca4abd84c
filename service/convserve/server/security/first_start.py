"""Tokens and a certificate for a server whose owner has made none."""

import fcntl
import ipaddress
import logging
import os
import secrets
import socket
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from convserve.errors import FailedPrecondition, shown
from convserve.server.settings import Settings

log = logging.getLogger(__name__)

TOKENS, CERTIFICATE, KEY = "tokens", "server.pem", "server.key"


def with_credentials(settings: Settings) -> Settings:
    """Takes from --credentials-dir whatever the other flags leave open."""
    folder = settings.credentials_dir
    if folder is None:
        return settings
    if not (settings.token_file or settings.tls_client_ca or settings.allow_unauthenticated):
        _provide(folder, TOKENS, lambda: {TOKENS: new_tokens()})
        settings = replace(settings, token_file=folder / TOKENS)
    needs_tls = settings.tls_client_ca or (
        settings.token_file and not settings.allow_cleartext_tokens
    )
    if needs_tls and not settings.tls_cert:
        _provide(folder, CERTIFICATE, new_certificate)
        settings = replace(settings, tls_cert=folder / CERTIFICATE, tls_key=folder / KEY)
    return settings


def new_tokens() -> bytes:
    return f"run {secrets.token_hex(32)}\nadmin {secrets.token_hex(32)}\n".encode()


def new_certificate() -> dict[str, bytes]:
    """A key and its self-signed certificate, by file name.

    Callers trust this very certificate, so it never expires: a box may not know the date.
    """
    from cryptography import x509  # 10 MB resident, which only a first start should pay
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    # Its own name, so that a client can trust several boxes' certificates at once.
    subject = x509.Name.from_rfc4514_string(f"CN=convserve {secrets.token_hex(4)}")
    hosts = dict.fromkeys(("convserve", "localhost", socket.gethostname()))
    names: list[x509.GeneralName] = [x509.DNSName(it) for it in hosts if it and it.isascii()]
    names += (x509.IPAddress(ipaddress.ip_address(it)) for it in ("127.0.0.1", "::1"))
    validity = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
    certificate = (
        x509.CertificateBuilder(
            subject, subject, key.public_key(), x509.random_serial_number(), *validity
        )
        .add_extension(x509.BasicConstraints(False, None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return {
        KEY: key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain),
        CERTIFICATE: certificate.public_bytes(pem),
    }


def _provide(folder: Path, name: str, make: Callable[[], dict[str, bytes]]) -> None:
    """Writes the files of `make` in order unless `name`, the last of them, is there."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # replicas may start together
            if not os.path.lexists(folder / name):
                for file, content in make().items():
                    _write(folder / file, content)
                    os.fsync(descriptor)
                log.info("credentials_made", extra={"file": str(folder / name)})
        finally:
            os.close(descriptor)
    except OSError as error:
        raise FailedPrecondition(
            f"cannot make {name} in --credentials-dir {shown(str(folder))}: {error.strerror}."
        ) from None


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    with open(draft, "wb", opener=partial(os.open, mode=0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)
