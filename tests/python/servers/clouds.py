"""Mocks of Google Cloud Storage's JSON API, Azure's Blob service, and their sign-in services."""

import base64
import gzip
import hashlib
import hmac
import re
import socket
import ssl
import subprocess
import time
from email.utils import formatdate
from urllib.parse import parse_qsl, quote, unquote
from xml.sax.saxutils import escape

from .faulty import Faulty, read_head
from .messages import Reply, parse_range
from .process import HOST
from .store import Objects, json_reply, xml_reply

NAMES = (
    "*.googleapis.com",
    "login.microsoftonline.com",
    "*.blob.core.windows.net",
    "*.blob.core.chinacloudapi.cn",
)


def ranged(content, wanted, headers):
    """None if the range starts past the end."""
    if wanted is None:
        return Reply(200, content, headers)
    start, end, _ = slice(*wanted).indices(len(content))
    if start >= len(content):
        return None
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
    return Reply(206, content[start:end], headers)


class Cloud:
    """`objects` are at /BUCKET/KEY. With no `tokens`, everything is public."""

    def __init__(self):
        self.objects = Objects()
        self.tokens = set()
        self.page_size = 2

    def has_token(self, request):
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return scheme == "Bearer" and token in self.tokens

    def page(self, bucket, query, marker):
        """Gives (name, version or None for a prefix) and the next marker. Each other is empty."""
        prefix, found = query.get("prefix", ""), {}
        for path, version in self.objects.versions.items():
            if path.startswith(f"/{bucket}/{prefix}"):
                rest = path.removeprefix(f"/{bucket}/{prefix}")
                step, slash, _ = rest.partition("/") if query.get("delimiter") else (rest, "", "")
                found[prefix + step + slash] = None if slash else version
        kind, _, last = (marker or "full+&").partition("+&")
        rest = [item for item in sorted(found.items()) if item[0].encode().hex() > last]
        page = rest[: self.page_size] if kind == "full" else []
        after = f"empty+&{page[-1][0].encode().hex()}" if page else f"full+&{last}"
        return page, after if len(rest) > len(page) else ""


class Google(Cloud):
    def __init__(self):
        super().__init__()
        self.gzipped = set()  # The paths of those with Content-Encoding: gzip.
        self.metageneration = 1
        self.requester_pays = False

    @staticmethod
    def refuse(request, status, reason, message):
        if request.query.get("alt") == "media":
            headers = {"Content-Type": "text/html; charset=UTF-8", "X-GUploader-UploadID": "A1"}
            return Reply(status, message.encode(), headers)
        errors = [{"message": message, "domain": "global", "reason": reason}]
        return json_reply(status, {"error": {"code": status, "message": message, "errors": errors}})

    def answer(self, request):
        target = request.target.partition("?")[0]
        match = re.fullmatch(r"(?:/download)?/storage/v1/b/([^/]+)/o(?:/([^/]+))?", target)
        if request.method != "GET" or not match:
            return self.refuse(request, 404, "notFound", "Not Found")
        if (self.tokens or "authorization" in request.headers) and not self.has_token(request):
            return self.refuse(request, 401, "authError", "Invalid Credentials")
        payer = request.query.get("userProject") or request.headers.get("x-goog-user-project")
        if self.requester_pays and not payer:
            message = "Bucket is a requester pays bucket but no user project provided."
            return self.refuse(request, 400, "required", message)
        bucket, name = match.groups()
        if name is None:
            return self.list(bucket, request.query)
        return self.read(request, f"/{bucket}/{unquote(name)}")

    def list(self, bucket, query):
        page, token = self.page(bucket, query, query.get("pageToken"))
        items = [
            {
                "name": name,
                "size": str(len(version.content)),
                "updated": time.strftime(
                    "%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(version.modified_ms / 1000)
                ),
            }
            for name, version in page
            if version
        ]
        prefixes = [name for name, version in page if not version]
        fields = {"items": items, "prefixes": prefixes, "nextPageToken": token}
        return json_reply(200, {name: value for name, value in fields.items() if value})

    def read(self, request, path):
        version = self.objects.versions.get(path)
        if version is None or request.query.get("alt") != "media":
            return self.refuse(request, 404, "notFound", f"No such object: {path[1:]}")
        is_gzipped = path in self.gzipped
        headers = {
            "ETag": f"C{version.serial}E{self.metageneration}=",
            "Last-Modified": formatdate(version.modified_ms / 1000, usegmt=True),
            "X-Goog-Generation": str(version.modified_ms * 1000),
            "X-Goog-Stored-Content-Encoding": "gzip" if is_gzipped else "identity",
        }
        if is_gzipped and "gzip" not in request.headers.get("accept-encoding", ""):
            headers["ETag"] = f"W/{headers['ETag']}"
            return Reply(200, gzip.decompress(version.content), headers, chunked=True)
        headers |= {"Content-Encoding": "gzip"} if is_gzipped else {}
        reply = ranged(version.content, request.range, headers)
        return reply or self.refuse(request, 416, "range", "Request range not satisfiable")


class Azure(Cloud):
    """One account, at /devstoreaccount1 as in Azurite, or at the root under any name of Azure's."""

    ACCOUNT = "devstoreaccount1"
    KEY = base64.b64encode(bytes(range(64))).decode()
    SAS = "se=2099-01-01T00%3A00%3A00Z&sp=rl&sv=2021-08-06&sr=c&sig=c2VjcmV0%2Bc2Fz%3D"
    SIGNED_HEADERS = (
        "content-encoding content-language content-length content-md5 content-type date "
        "if-modified-since if-match if-none-match if-unmodified-since range"
    )

    def __init__(self):
        super().__init__()
        self.is_public = False
        self.folders = set()  # The paths of the empty blobs that stand for folders.
        self.signature = unquote(self.SAS.rpartition("=")[2])

    @staticmethod
    def refuse(status, code):
        reply = xml_reply(status, "Error", Code=code, Message=f"{code}.\nRequestId:1")
        reply.headers["x-ms-error-code"] = code
        return reply

    def shared_key(self, request):
        headers = request.headers
        lines = [request.method, *(headers.get(name, "") for name in self.SIGNED_HEADERS.split())]
        lines += [f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-ms-")]
        lines.append(f"/{self.ACCOUNT}{request.target.partition('?')[0]}")
        lines += [f"{name}:{value}" for name, value in sorted(request.query.items())]
        digest = hmac.digest(base64.b64decode(self.KEY), "\n".join(lines).encode(), hashlib.sha256)
        return f"SharedKey {self.ACCOUNT}:{base64.b64encode(digest).decode()}"

    def refusal(self, request):
        authorization = request.headers.get("authorization")
        if "sig" in request.query:
            is_right = request.query["sig"] == self.signature and not authorization
            return None if is_right else self.refuse(403, "AuthenticationFailed")
        if not authorization:
            return None if self.is_public else self.refuse(401, "NoAuthenticationInformation")
        if request.headers.get("x-ms-version", "") < "2017-11-09":
            return self.refuse(400, "MissingRequiredHeader")
        if authorization.startswith("Bearer"):
            is_right = self.has_token(request)
            return None if is_right else self.refuse(401, "InvalidAuthenticationInfo")
        is_right = authorization == self.shared_key(request) and "x-ms-date" in request.headers
        return None if is_right else self.refuse(403, "AuthenticationFailed")

    def answer(self, request):
        path = request.path.removeprefix(f"/{self.ACCOUNT}")
        if refusal := self.refusal(request):
            return refusal
        if (request.query.get("restype"), request.query.get("comp")) == ("container", "list"):
            is_container = path.count("/") == 1
            return self.list(path[1:], request.query) if is_container else self.refuse(400, "Uri")
        version = self.objects.versions.get(path)
        if version is None:
            return self.refuse(404, "BlobNotFound")
        headers = {
            "ETag": version.etag,
            "Last-Modified": formatdate(version.modified_ms / 1000, usegmt=True),
            "x-ms-blob-type": "BlockBlob",
        } | ({"x-ms-meta-hdi_isfolder": "true"} if path in self.folders else {})
        wanted = parse_range(request.headers.get("x-ms-range", "")) or request.range
        return ranged(version.content, wanted, headers) or self.refuse(416, "InvalidRange")

    def describe(self, container, name, version, with_metadata):
        is_odd = re.search("[\ufffe\uffff]", name)
        text = f'<Name Encoded="true">{quote(name)}' if is_odd else f"<Name>{escape(name)}"
        if version is None:
            return f"<BlobPrefix>{text}</Name></BlobPrefix>"
        # Any name that is an identifier may be a key of the metadata.
        metadata = "<BlobPrefix>1</BlobPrefix><NextMarker>2</NextMarker><Name>3</Name>"
        if f"/{container}/{name}" in self.folders:
            metadata += "<hdi_isfolder>true</hdi_isfolder>"
        return (
            f"<Blob>{text}</Name><Properties>"
            f"<Last-Modified>{formatdate(version.modified_ms / 1000, usegmt=True)}</Last-Modified>"
            f"<Etag>{version.etag[1:-1]}</Etag><Content-Length>{len(version.content)}"
            "</Content-Length><Content-Encoding /><BlobType>BlockBlob</BlobType></Properties>"
            f"{f'<Metadata>{metadata}</Metadata>' * with_metadata}</Blob>"
        )

    def list(self, container, query):
        page, marker = self.page(container, query, query.get("marker"))
        with_metadata = "metadata" in query.get("include", "")
        entries = "".join(self.describe(container, *item, with_metadata) for item in page)
        document = (
            '\ufeff<?xml version="1.0" encoding="utf-8"?>'
            f'<EnumerationResults ServiceEndpoint="/" ContainerName="{container}">'
            + "".join(
                f"<{name}>{escape(query[name.lower()])}</{name}>"
                for name in ("Prefix", "Marker", "MaxResults", "Delimiter")
                if name.lower() in query
            )
            + (f"<Blobs>{entries}</Blobs>" if entries else "<Blobs />")
            + (f"<NextMarker>{escape(marker)}</NextMarker>" if marker else "<NextMarker />")
            + "</EnumerationResults>"
        )
        return Reply(200, document.encode(), {"Content-Type": "application/xml"})


class SignIn:
    """Issues a token to whoever asks at any token endpoint of either cloud, and keeps the forms."""

    def __init__(self, google, azure):
        self.google, self.azure = google, azure
        self.forms = []
        self.lifetime = 3600

    def answer(self, request):
        if request.path.endswith("/openid-configuration"):
            base = f"https://{request.headers['host']}/{request.path.split('/')[1]}"
            places = {f"{name}_endpoint": f"{base}/token" for name in ("authorization", "token")}
            return json_reply(200, places | {"issuer": f"{base}/v2.0"})
        if request.path.endswith("/token"):
            form = dict(parse_qsl(request.body.decode())) | request.query
            self.forms.append(form)
            is_azures = "storage.azure.com" in form.get("scope", form.get("resource", ""))
            token = f"issued-{len(self.forms)}"
            (self.azure if is_azures else self.google).tokens.add(token)
            life = {"expires_in": self.lifetime, "expires_on": int(time.time()) + self.lifetime}
            reply = json_reply(200, {"access_token": token, "token_type": "Bearer"} | life)
        elif "service-accounts" in request.path:
            reply = json_reply(200, {"email": "default", "scopes": []})
        else:
            reply = Reply(404 if "universe" in request.path else 200, b"", {"Content-Type": "text"})
        reply.headers["Metadata-Flavor"] = "Google"
        return reply


class Router:
    def __init__(self):
        self.google, self.azure = Google(), Azure()
        self.sign_in = SignIn(self.google, self.azure)

    def answer(self, request):
        if "/storage/v1/" in request.path:
            return self.google.answer(request)
        if ".blob." in request.headers["host"] or request.path.startswith(f"/{Azure.ACCOUNT}/"):
            return self.azure.answer(request)
        return self.sign_in.answer(request)


def make_certificate(folder):
    """Writes clouds.pem, which signs itself and is good for the clouds' own names."""
    names = ",".join([f"IP:{HOST}", *(f"DNS:{name}" for name in NAMES)])
    command = f"""
        openssl req -x509 -subj /CN=clouds -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256
        -nodes -keyout clouds.key -out clouds.pem -addext subjectAltName={names}
    """
    subprocess.run(command.split(), cwd=folder, capture_output=True, check=True)
    return folder / "clouds.pem"


class Clouds(Faulty):
    """Also a proxy that forwards nothing, and answers for every host itself."""

    def __init__(self, certificate):
        super().__init__()
        self.store = Router()
        self.google, self.azure = self.store.google, self.store.azure
        self.sign_in = self.store.sign_in
        self.tunnel = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tunnel.load_cert_chain(certificate, certificate.with_suffix(".key"))

    def serve(self, connection, number):
        try:
            if connection.recv(1, socket.MSG_PEEK) == b"C":
                with connection.makefile("rb") as stream:
                    read_head(stream, number)
                connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                # The original stays open, so that the exit can shut it down.
                with connection:
                    secure = self.tunnel.wrap_socket(connection.dup(), server_side=True)
                    return super().serve(secure, number)
        except OSError:
            return connection.close()
        return super().serve(connection, number)

    def authorizations(self):
        """Those that the two stores were sent, with None for a request that had none."""
        return {
            request.headers.get("authorization")
            for request in self.log
            if "/storage/v1/" in request.path or "x-ms-version" in request.headers
        }
