"""Presents X.509 version 1 certificates to a node's HTTPS port. Run it among the node's files."""

import http.client
import ssl
import subprocess
import sys
from pathlib import Path

CLIENTS = ("tls.client_ca_file", "clients.key")


def openssl(command):
    return subprocess.run(["openssl", *command.split()], check=True, capture_output=True).stdout


def element(der):
    """Splits off the first element's content, and what follows it."""
    size, start = der[1], 2
    if size > 0x7F:
        start += size & 0x7F
        size = int.from_bytes(der[2:start], "big")
    return der[start : start + size], der[start + size :]


def wrap(tag, content):
    size = len(content)
    return (
        bytes(
            [tag, size]
            if size < 0x80
            else [tag, 0x81, size]
            if size < 0x100
            else [tag, 0x82, *divmod(size, 0x100)]
        )
        + content
    )


def issue(name, key_type, authority, expired=False):
    """Cuts a certificate down to version 1, which newer releases of OpenSSL no longer make."""
    openssl(f"req -newkey {key_type} -nodes -subj /CN=root -keyout {name}.key -out {name}.csr")
    signer = f"-CA {authority[0]} -CAkey {authority[1]} -set_serial 1"
    body, _ = element(element(openssl(f"x509 -req -in {name}.csr {signer} -outform DER"))[0])
    rest, fields = element(body)[1] if body[0] == 0xA0 else body, []
    while len(fields) < 6:
        content, after = element(rest)
        fields.append(wrap(rest[0], content))
        rest = after
    if expired:
        fields[3] = wrap(0x30, wrap(0x17, b"200101000000Z") + wrap(0x17, b"210101000000Z"))
    Path("body").write_bytes(body := wrap(0x30, b"".join(fields)))
    signature = wrap(0x03, b"\0" + openssl(f"dgst -sha256 -sign {authority[1]} body"))
    Path(f"{name}.crt").write_text(
        ssl.DER_cert_to_PEM_cert(wrap(0x30, body + fields[1] + signature))
    )
    assert b"Version: 1" in openssl(f"x509 -in {name}.crt -text -noout")
    return name


def gets_in(name, version):
    context = ssl.create_default_context(cafile="cluster.ca_file")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.minimum_version = context.maximum_version = version
    context.load_cert_chain(f"{name}.crt", f"{name}.key")
    connection = http.client.HTTPSConnection(sys.argv[1], 8443, context=context)
    try:
        connection.request("GET", "/admin/v2/tenants")
        return connection.getresponse().status == 200
    except OSError:
        return False


CURVE = "ec -pkeyopt ec_paramgen_curve:P-256"
# The same name as the trusted authority, with another key.
openssl(f"req -x509 -newkey {CURVE} -nodes -subj /CN=clients -keyout forger.key -out forger.crt")
expected = {
    issue("curve", CURVE, CLIENTS): True,
    issue("rsa", "rsa:2048", CLIENTS): True,
    issue("expired", CURVE, CLIENTS, expired=True): False,
    issue("forged", CURVE, ("forger.crt", "forger.key")): False,
}
for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
    assert {name: gets_in(name, version) for name in expected} == expected, version
