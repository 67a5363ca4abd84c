"""The authorities that sign clients' certificates, from a file that may change.

TLS checks a certificate once, when its connection opens. This checks that it still stands.
"""

import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding

from convserve.errors import InvalidArgument, Unauthenticated, shown
from convserve.server.security.watched_file import WatchedFile

Certificates = tuple[x509.Certificate, ...]

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*(?:-----END CERTIFICATE-----)?")


class Authorities:
    def __init__(self, path: Path) -> None:
        self.pem = b""  # for handshakes. gRPC cannot trust nobody, so it is never emptied
        self._file = WatchedFile(path)
        self._trusted: Certificates = ()
        self._lapses_at: Callable[[bytes], float]
        self.reload()

    def reload(self) -> bool:
        """Trusts just the certificates that parse now, then raises if any does not."""
        data, unreadable = self._file.read()
        trusted = _parse(data)
        if changed := trusted != self._trusted:
            self._trusted = trusted
            self._lapses_at = lru_cache(1024)(lambda chain: _lapses_at(chain, trusted))
            self.pem = b"".join(it.public_bytes(Encoding.PEM) for it in trusted) or self.pem
        if not trusted or len(trusted) < len(_PEM.findall(data)):
            why = unreadable or "it must hold PEM certificates, each of them whole"
            raise InvalidArgument(f"--tls-client-ca {shown(str(self._file.path))}: {why}.")
        return changed

    def names_of(self, peer: Mapping[str, Sequence[bytes]]) -> set[bytes]:
        """The names in the certificate of a gRPC auth context, if it still stands."""
        chain = b"".join((*peer.get("x509_pem_cert", ()), *peer.get("x509_pem_cert_chain", ())))
        if time.time() >= self._lapses_at(chain):
            raise Unauthenticated(
                "the client certificate has expired, or its authority has been withdrawn."
            )
        return {*peer.get("x509_common_name", ()), *peer.get("x509_subject_alternative_name", ())}


def _parse(data: bytes) -> Certificates:
    found = []
    for block in _PEM.findall(data):
        with suppress(ValueError, x509.InvalidVersion):
            found.append(x509.load_pem_x509_certificate(block))
    return tuple(found)


def _lapses_at(chain: bytes, trusted: Certificates) -> float:
    """When the last path from the chain's first certificate to a trusted one expires.

    Only signatures and dates are checked, as the handshake has checked the rest. The client
    chooses the chain, so an issuer in it counts only if it is marked as an authority.
    """
    presented = _parse(chain)
    spare = [it for it in presented[1:] if _is_authority(it)]
    reached, latest = [(it, _expiry(it)) for it in presented[:1]], -math.inf
    for certificate, until in reached:  # it grows
        for root in trusted:
            if root == certificate or _signed(certificate, root):
                latest = max(latest, min(until, _expiry(root)))
        for issuer in [it for it in spare if _signed(certificate, it)]:
            spare.remove(issuer)
            reached.append((issuer, min(until, _expiry(issuer))))
    return latest


def _expiry(certificate: x509.Certificate) -> float:
    return certificate.not_valid_after_utc.timestamp()


def _is_authority(certificate: x509.Certificate) -> bool:
    with suppress(ValueError, x509.ExtensionNotFound, x509.DuplicateExtension):
        return certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    return False


def _signed(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
