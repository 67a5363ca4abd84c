"""Which role a caller has, under the server's flags and the files that they name."""

from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, Literal

import grpc

from convserve.errors import InvalidArgument, PermissionDenied, Unauthenticated
from convserve.server.rpc.listeners import Endpoint
from convserve.server.security.certificate import ServerCertificate, first_expiry
from convserve.server.security.first_start import with_credentials
from convserve.server.security.tokens import Tokens, presented_digest
from convserve.server.settings import Settings

Role = Literal["run", "admin"]


class Access:
    """`reloaders` read the files again, on any thread. Each says whether its file changed."""

    def __init__(self, settings: Settings, listeners: Iterable[Endpoint | Path]) -> None:
        settings = with_credentials(settings)
        for it in listeners:
            if isinstance(it, Endpoint) and not it.ip.is_loopback:
                _check_exposure(settings, it)
        self.reloaders: dict[str, Callable[[], bool]] = {}
        self._tokens = self._authorities = self._certificate = None
        self._admins = {name.encode() for name in settings.tls_admin}
        if settings.token_file:
            self._tokens = Tokens(settings.token_file)
            self.reloaders["tokens"] = self._tokens.reload
        if settings.tls_client_ca:
            from convserve.server.security.authorities import Authorities  # 10 MB resident

            self._authorities = Authorities(settings.tls_client_ca)
            self.reloaders["authorities"] = self._authorities.reload
        if settings.tls_cert and settings.tls_key:
            self._certificate = ServerCertificate(settings.tls_cert, settings.tls_key, self._roots)
            self.reloaders["certificate"] = self._certificate.reload

    @property
    def meets_strangers(self) -> bool:
        """Whether a caller without credentials gets as far as starting a call."""
        return self._tokens is not None and self._authorities is None

    def tls(self) -> grpc.ServerCredentials | None:
        """For one listener."""
        return self._certificate.credentials() if self._certificate else None

    def expiries(self) -> dict[str, float]:
        """Of the certificates in use, as Unix times. For any thread."""
        chain = self._certificate.chain if self._certificate else None
        files = {"server": chain, "client_ca": self._roots()}
        return {name: first_expiry(pem) for name, pem in files.items() if pem}

    def check(self, context: Any, needed: Role) -> None:
        """Raises unless the caller of a gRPC context has this role now."""
        role, lacking = "admin", ""
        if self._authorities is not None and _has_tls(peer := context.auth_context()):
            role = "admin" if self._authorities.names_of(peer) & self._admins else "run"
            lacking = "a client certificate that --tls-admin names"
        if self._tokens is not None:
            role = self._tokens.role_of(context.invocation_metadata() or ())
            lacking = "an admin token"
        if role not in (needed, "admin"):
            raise PermissionDenied(f"this call needs {lacking}; the one given may only run.")

    def knows(self, context: Any) -> bool:
        try:
            self.check(context, "run")
        except Unauthenticated:
            return False
        return True

    def identity(self, context: Any) -> Hashable:
        """The token and the certificate's names, of a caller who has passed `check`."""
        token = self._tokens and presented_digest(context.invocation_metadata() or ())
        if self._authorities is not None and _has_tls(peer := context.auth_context()):
            return token, frozenset(self._authorities.names_of(peer))
        return token

    def _roots(self) -> bytes | None:
        return self._authorities.pem if self._authorities else None


def _has_tls(peer: dict[str, list[bytes]]) -> bool:
    """Every TCP listener has it. A Unix socket is guarded by its permissions."""
    return b"ssl" in peer.get("transport_security_type", ())


def _check_exposure(settings: Settings, endpoint: Endpoint) -> None:
    if settings.token_file and not (settings.tls_cert or settings.allow_cleartext_tokens):
        raise InvalidArgument(
            f"--listen {endpoint} is beyond loopback, where tokens without TLS can be read on "
            "their way. Pass --tls-cert and --tls-key, or --credentials-dir to have them made. "
            "If a proxy in front ends TLS, pass --allow-cleartext-tokens."
        )
    if not (settings.token_file or settings.tls_client_ca or settings.allow_unauthenticated):
        raise InvalidArgument(
            f"--listen {endpoint} is beyond loopback, and anyone who reaches it could run, "
            "replace and delete layers. Pass --credentials-dir to have tokens and TLS made, or "
            "--token-file or --tls-client-ca, or else --allow-unauthenticated."
        )
