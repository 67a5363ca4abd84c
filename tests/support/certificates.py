"""Certificates made on the spot."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def issue(folder, name, issuer=None, signs=False, subject=None, seconds=86400):
    """Writes NAME.pem and NAME.key, for localhost. Gives what `issuer` takes.

    It is an authority's if it has no issuer, or if it `signs`.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    own = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, subject or name)])
    signer, signer_name = issuer or (key, own)
    validity = now - datetime.timedelta(days=1), now + datetime.timedelta(seconds=seconds)
    hosts = [x509.DNSName("localhost"), x509.DNSName(f"{name}.test")]
    certificate = (
        x509.CertificateBuilder(
            signer_name, own, key.public_key(), x509.random_serial_number(), *validity
        )
        .add_extension(x509.BasicConstraints(signs or issuer is None, None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
        .sign(signer, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (folder / f"{name}.key").write_bytes(private)
    return key, own


def joined(folder, *names):
    return b"".join((folder / f"{name}.pem").read_bytes() for name in names)
