"""A throwaway certificate authority."""

import datetime
import ipaddress
import ssl
import threading

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .process import scratch

SIGNS_CERTIFICATES = x509.KeyUsage(*[False] * 5, True, True, False, False)


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text[:64])])


def _alternative_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Authority:
    """`path` is the file with its certificate."""

    def __init__(self):
        self._dir = scratch()
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"test CA {self._dir.name}")
        self._contexts = {}
        self._lock = threading.Lock()
        self.path = self._dir / "ca.pem"
        self.path.write_bytes(self._sign(self._name, self._key, x509.BasicConstraints(True, None)))

    def _sign(self, subject, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        # Strict clients, such as Python 3.13, want these too.
        builder = builder.add_extension(
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False
        ).add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False
        )
        if key is self._key:
            builder = builder.add_extension(SIGNS_CERTIFICATES, True)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def issue(self, *hosts):
        """The paths of a new certificate for names or addresses, and of its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName(map(_alternative_name, hosts))
        folder = scratch()
        (folder / "cert.pem").write_bytes(self._sign(_name(hosts[0]), key, names))
        (folder / "key.pem").write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
        )
        return folder / "cert.pem", folder / "key.pem"

    def server_context(self, host="127.0.0.1"):
        """A context that shows a valid certificate for whichever name the client asks for."""
        with self._lock:
            if host not in self._contexts:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*self.issue(host))
                context.sni_callback = self._choose_context
                self._contexts[host] = context
            return self._contexts[host]

    def _choose_context(self, connection, host, _):
        if host:
            connection.context = self.server_context(host)
