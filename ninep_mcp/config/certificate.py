"""The daemon's TLS certificate: the one that mcpfs.yaml names, or else its own, which is made when first needed."""

import binascii
import datetime
import errno
import re

from ninep_mcp.config.folder import Folder, read_text
from ninep_mcp.config.records import Config
from ninep_mcp.errors import rewording

OWN = "tls.pem"


def files(folder: Folder, config: Config) -> tuple[str, str]:
    """Return the paths of the certificate and of its key."""
    if config.tls_cert:
        return config.tls_cert, config.tls_key or config.tls_cert
    if not folder.has(OWN):
        with folder.editing():
            if not folder.has(OWN):
                folder.write(OWN, _self_signed())
    return folder.where(OWN), folder.where(OWN)


def der(folder: Folder, config: Config) -> bytes:
    """Return the certificate as the daemon shows it."""
    path = files(folder, config)[0]
    found = re.search(r"-----BEGIN CERTIFICATE-----([^-]+)-----END", read_text(path, path) or "")
    with rewording(ValueError, errno.EINVAL, f"there is no certificate in {path}"):
        return binascii.a2b_base64(found[1] if found else "?", strict_mode=not found)


def _self_signed() -> str:
    """Return a new key and certificate as PEM. Clients go by the fingerprint, so its name and dates mean nothing."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=mcpfs")
    start, end = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 12, 31)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), start, end)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret).decode()
