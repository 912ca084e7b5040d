"""The keys of one run. Its scheduler and workers speak only TLS, and only to who has them."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

from catsieve.storage.staging import writing


def make_keys(folder: Path) -> Security:
    """Write a key and its certificate, for their owner alone to read.

    Dask's `Security.temporary` makes an RSA key, which takes up to half a second.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "catsieve")])
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    # Valid since yesterday, for a node whose clock is behind.
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + 365 * day)
    pem = serialization.Encoding.PEM
    form = serialization.PrivateFormat.PKCS8
    texts = {
        "key": key.private_bytes(pem, form, serialization.NoEncryption()),
        "cert": builder.sign(key, hashes.SHA256()).public_bytes(pem),
    }
    for file, text in texts.items():
        with writing(path := folder / file):
            path.touch(0o600)
            path.write_bytes(text)
    return security_of(folder)


def security_of(folder: Path) -> Security:
    files = {
        f"tls_{role}_{file}": str(folder / file)
        for role in ("client", "scheduler", "worker")
        for file in ("key", "cert")
    }
    return Security(require_encryption=True, tls_ca_file=str(folder / "cert"), **files)
