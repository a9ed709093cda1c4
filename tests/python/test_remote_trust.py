"""Which certificates a connection trusts. All connections share what has been parsed."""

import datetime
import errno
import ipaddress
import ssl
import time
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import headrace
from servers import HOST, Faulty

pytestmark = pytest.mark.usefixtures("isolated")


class Party:
    """A key and its certificate, which is for `host` if that is given, and else an authority's."""

    def __init__(self, name, signer=None, host=None, days=1, issuer=None):
        self.name, self.key = name, ec.generate_private_key(ec.SECP256R1())
        signer = signer or self
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            x509.Name.from_rfc4514_string(f"CN={issuer or signer.name}"),
            x509.Name.from_rfc4514_string(f"CN={name}"),
            self.key.public_key(),
            x509.random_serial_number(),
            now - datetime.timedelta(9),
            now + datetime.timedelta(days),
        ).add_extension(x509.BasicConstraints(host is None, None), True)
        if host:
            address = x509.IPAddress(ipaddress.ip_address(host))
            builder = builder.add_extension(x509.SubjectAlternativeName([address]), False)
        signed = builder.sign(signer.key, hashes.SHA256())
        self.pem = signed.public_bytes(serialization.Encoding.PEM)


def serve(folder, *chain):
    (folder / "server.pem").write_bytes(b"".join(party.pem for party in chain))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = chain[0].key.private_bytes(*form, serialization.NoEncryption())
    (folder / "server.key").write_bytes(key)
    server = Faulty(certificates=folder)
    server.objects["/a"] = b"a"
    return server


def trusts(server, bundle, *parties):
    bundle.write_bytes(b"".join(b"# A comment\r\n" + party.pem for party in parties))
    try:
        headrace.open(f"{server.url}/a", ca_file=bundle).close()
    except OSError as error:
        if error.errno != errno.EKEYREJECTED:
            raise
        return False
    return True


def test_any_link_of_the_chain_may_be_the_anchor_but_no_namesake(tmp_path):
    root, other = Party("root"), Party("other")
    middle = Party("middle", root)
    leaf = Party("leaf", middle, HOST)
    bundle = tmp_path / "bundle.pem"
    with serve(tmp_path, leaf, middle) as server:
        assert trusts(server, bundle, other, root)
        # The same file, with a connection and a session from when it was trusted.
        assert not trusts(server, bundle, other)
        assert trusts(server, bundle, middle, other)
        assert not trusts(server, bundle, Party("root"), Party("middle"))
        assert trusts(server, bundle, leaf)
        assert not trusts(server, bundle)


@pytest.mark.parametrize("fault", [{"host": "127.0.0.9"}, {"days": -1}])
def test_a_certificate_for_another_host_or_time_is_rejected_again_and_again(tmp_path, fault):
    root = Party("root")
    with serve(tmp_path, Party("leaf", root, **{"host": HOST} | fault)) as server:
        assert not trusts(server, tmp_path / "bundle.pem", root)
        with pytest.raises(OSError, match="SSL"):
            headrace.open(f"{server.url}/a", ca_file=tmp_path / "bundle.pem")
        assert server.log == []


def test_an_issuer_is_found_in_another_spelling(tmp_path):
    root = Party("root")
    with serve(tmp_path, Party("leaf", root, HOST, issuer="ROOT")) as server:
        assert trusts(server, tmp_path / "bundle.pem", Party("other"), root)


def test_new_connections_do_not_parse_the_bundle(tmp_path):
    system = Path(ssl.get_default_verify_paths().openssl_capath, "ca-certificates.crt")
    root = Party("root")
    bundle = tmp_path / "bundle.pem"
    others = system.read_bytes() if system.exists() else Party("other").pem * 140
    bundle.write_bytes(others + root.pem)
    started = time.process_time()
    ssl.create_default_context(cafile=bundle)
    one_parse = time.process_time() - started
    with serve(tmp_path, Party("leaf", root, HOST)) as server, headrace.remote(ca_file=bundle):
        server.fault = lambda request, reply: reply.headers.update(Connection="close")
        started = time.process_time()
        headrace.read_files([f"{server.url}/a"] * 64, bytearray(64))
        spent = time.process_time() - started
    assert len({request.connection for request in server.log}) == 64
    # The handshakes count too, on both sides. Parsing for each would add 64 times `one_parse`.
    assert spent < 1.5 + 16 * one_parse
