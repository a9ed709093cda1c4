"""The well-behaved replies of the faulty server: ranges, WebHDFS reads, S3 lists and writes."""

import base64
import hashlib
import itertools
import json
import time
from collections.abc import MutableMapping
from email.utils import formatdate
from typing import NamedTuple
from urllib.parse import quote_plus, unquote_plus
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from .messages import Reply

NAMENODE = "/webhdfs/v1"
DATANODE = "/datanode"
LARGEST_COPIED_BODY = 16 << 20


class Version(NamedTuple):
    content: object
    etag: str
    serial: int
    modified_ms: int


class Upload(NamedTuple):
    path: str
    parts: dict


class Objects(MutableMapping):
    """Contents by path. Each assignment makes a new version."""

    def __init__(self):
        self.versions = {}
        self.serials = itertools.count(1)
        self.created_ms = int(time.time() * 1000)

    def store(self, path, content, etag=None):
        serial = next(self.serials)
        # A second apart, so that Last-Modified too tells versions apart, and in the past.
        modified_ms = self.created_ms + (serial - 3600 * 12) * 1000
        etag = etag or f'"{self.created_ms:x}.{serial}"'
        self.versions[path] = Version(content, etag, serial, modified_ms)

    def __setitem__(self, path, content):
        self.store(path, content)

    def __getitem__(self, path):
        return self.versions[path].content

    def __delitem__(self, path):
        del self.versions[path]

    def __iter__(self):
        return iter(list(self.versions))

    def __len__(self):
        return len(self.versions)


class Window:
    """Part of an object, sliced only as it is sent."""

    def __init__(self, content, span):
        self.content, self.span = content, span

    def __len__(self):
        return len(self.span)

    def __getitem__(self, bounds):
        span = self.span[bounds]
        return self.content[span.start : span.stop]


def body_of(content, span):
    window = Window(content, span)
    return window[:] if len(window) <= LARGEST_COPIED_BODY else window


def json_reply(status, document):
    return Reply(status, json.dumps(document).encode(), {"Content-Type": "application/json"})


def remote_exception(status, java_class, message):
    name = java_class.rpartition(".")[2]
    exception = {"exception": name, "javaClassName": java_class, "message": message}
    return json_reply(status, {"RemoteException": exception})


def file_status(kind, length, file_id, modified_ms, name=""):
    return {
        "accessTime": 0,
        "blockSize": 128 << 20,
        "fileId": file_id,
        "group": "supergroup",
        "length": length,
        "modificationTime": modified_ms,
        "owner": "test",
        "pathSuffix": name,
        "permission": "755",
        "replication": 1,
        "type": kind,
    }


def xml_reply(status, root, **fields):
    inner = "".join(f"<{name}>{text}</{name}>" for name, text in fields.items())
    document = f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}>{inner}</{root}>'
    return Reply(status, document.encode(), {"Content-Type": "application/xml"})


def s3_error(status, code):
    return xml_reply(status, "Error", Code=code, Message=code)


def md5_etag(content, suffix=""):
    return f'"{hashlib.md5(content).hexdigest()}{suffix}"'


def cut_after(path, start, delimiter):
    """The common prefix that a key is listed under, or else the key."""
    end = path.find(delimiter, start) if delimiter else -1
    return path if end < 0 else path[: end + 1]


class Store:
    def __init__(self):
        self.objects = Objects()
        self.uploads = {}
        self.upload_numbers = itertools.count(1)
        self.page_size = None  # Of a listing. None refuses them, as for keys that may not list.
        self.is_old = False  # It lists only as ListObjects version 1 and LISTSTATUS do.
        self.url = None  # Where WebHDFS sends a reader for the data.

    def answer(self, request):
        """Changes nothing: a write is left in the reply's `effect`."""
        if request.method == "HEAD":
            return Reply(403)
        if request.method != "GET":
            return self.write(request)
        if "prefix" in request.query:
            return self.list(request) if self.page_size else s3_error(403, "AccessDenied")
        for node in NAMENODE, DATANODE:
            if request.path.startswith(node + "/"):
                return self.read_webhdfs(request, node)
        return self.read(request)

    def list(self, request):
        """Every other page is empty, as S3's may be."""
        query, bucket = request.query, request.path.rstrip("/") + "/"
        prefix = bucket + query["prefix"]

        def is_wanted(path):
            is_deeper = "delimiter" in query and "/" in path[len(prefix) :]
            return path.startswith(prefix) and not is_deeper

        def element(name, **fields):
            inner = "".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in fields.items())
            return f"<{name}>{inner}</{name}>"

        def time_of(milliseconds):
            return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(milliseconds / 1000))

        if "uploads" in query:
            began = time_of(self.objects.created_ms - 13 * 3600_000)
            body = "".join(
                element("Upload", Key=upload.path[len(bucket) :], UploadId=name, Initiated=began)
                for name, upload in self.uploads.items()
                if is_wanted(upload.path)
            )
            root = "ListMultipartUploadsResult"
            return Reply(200, f"<{root}>{body}</{root}>".encode())
        is_encoded = query.get("encoding-type") == "url" and not self.is_old
        start = query.get("marker" if self.is_old else "start-after")
        first_token = "full&" + quote_plus(bucket + start if start else "")
        kind, _, last = query.get("continuation-token", first_token).partition("&")
        stop = query.get("delimiter")
        keys = {
            cut_after(path, len(prefix), stop) for path in self.objects if path.startswith(prefix)
        }
        rest = sorted(key for key in keys if key > unquote_plus(last))
        page = rest[: self.page_size] if kind == "full" else []
        body = "<EncodingType>url</EncodingType>" * is_encoded
        body += "" if self.is_old else f"<KeyCount>{len(page)}</KeyCount>"
        for path in page:
            key = quote_plus(path[len(bucket) :], "/") if is_encoded else path[len(bucket) :]
            if stop and stop in path[len(prefix) :]:
                body += element("CommonPrefixes", Prefix=key)
            else:
                version = self.objects.versions.get(path)
                if version is not None:
                    size, modified = str(len(version.content)), time_of(version.modified_ms)
                    body += element("Contents", Key=key, LastModified=modified, Size=size)
        body += f"<IsTruncated>{str(len(rest) > len(page)).lower()}</IsTruncated>"
        if len(rest) > len(page) and not self.is_old:
            token = escape(f"empty&{quote_plus(page[-1])}" if page else f"full&{last}")
            body += f"<NextContinuationToken>{token}</NextContinuationToken>"
        return Reply(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())

    def list_webhdfs(self, request, folder, is_batch):
        statuses = {}
        for path, version in self.objects.versions.items():
            if path == folder or path.startswith(folder + "/"):
                name, slash, _ = path[len(folder) + 1 :].partition("/")
                kind, size = ("DIRECTORY", 0) if slash else ("FILE", len(version.content))
                statuses[name] = file_status(kind, size, version.serial, version.modified_ms, name)
        if not statuses:
            return remote_exception(404, "java.io.FileNotFoundException", f"No {folder}")
        after = request.query.get("startAfter")
        rest = [statuses[name] for name in sorted(statuses) if after is None or name > after]
        page = rest[: self.page_size] if is_batch else rest
        listing = {"FileStatuses": {"FileStatus": page}}
        batch = {"partialListing": listing, "remainingEntries": len(rest) - len(page)}
        return json_reply(200, {"DirectoryListing": batch} if is_batch else listing)

    def read(self, request):
        version = self.objects.versions.get(request.path)
        if version is None:
            return s3_error(404, "NoSuchKey")
        if request.headers.get("if-match", "*") not in ("*", version.etag):
            return s3_error(412, "PreconditionFailed")
        size = len(version.content)
        headers = {
            "Accept-Ranges": "bytes",
            "ETag": version.etag,
            "Last-Modified": formatdate(version.modified_ms / 1000, usegmt=True),
        }
        if request.range is None:
            return Reply(200, body_of(version.content, range(size)), headers)
        span = range(size)[slice(*request.range)]
        if not span:
            return Reply(416, headers=headers | {"Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{size}"
        return Reply(206, body_of(version.content, span), headers)

    def read_webhdfs(self, request, node):
        path = request.path.removeprefix(node)
        operation = request.query.get("op", "").upper()
        if operation == "LISTSTATUS" or (operation == "LISTSTATUS_BATCH" and not self.is_old):
            return self.list_webhdfs(request, path.rstrip("/"), operation != "LISTSTATUS")
        if operation not in ("GETFILESTATUS", "OPEN"):
            message = 'Invalid value for webhdfs parameter "op"'
            return remote_exception(400, "java.lang.IllegalArgumentException", message)
        version = self.objects.versions.get(path)
        if version is None:
            folder = path.rstrip("/") + "/"
            if operation != "OPEN" and any(name.startswith(folder) for name in self.objects):
                status = file_status("DIRECTORY", 0, 0, self.objects.created_ms)
                return json_reply(200, {"FileStatus": status})
            message = f"File does not exist: {path}"
            return remote_exception(404, "java.io.FileNotFoundException", message)
        size = len(version.content)
        if operation == "GETFILESTATUS":
            status = file_status("FILE", size, version.serial, version.modified_ms)
            return json_reply(200, {"FileStatus": status})
        offset = int(request.query.get("offset", 0))
        if not 0 <= offset < max(size, 1):
            message = f"Offset={offset} out of the range [0, {size})"
            return remote_exception(403, "java.io.IOException", message)
        if node == NAMENODE:
            target = DATANODE + request.target.removeprefix(NAMENODE)
            return Reply(307, headers={"Location": self.url + target})
        span = range(offset, size)[: int(request.query.get("length", size))]
        headers = {"Content-Type": "application/octet-stream"}
        return Reply(200, body_of(version.content, span), headers)

    def write(self, request):
        checksum = request.headers.get("content-md5")
        if checksum and base64.b64decode(checksum) != hashlib.md5(request.body).digest():
            return s3_error(400, "BadDigest")
        if "uploadId" in request.query:
            return self.continue_upload(request, request.query["uploadId"])
        path = request.path
        if request.method == "POST" and "uploads" in request.query:
            upload_id = f"upload-{next(self.upload_numbers)}"
            reply = xml_reply(200, "InitiateMultipartUploadResult", UploadId=upload_id)
            reply.effect = lambda: self.uploads.update({upload_id: Upload(path, {})})
            return reply
        if request.method == "PUT":
            etag = md5_etag(request.body)
            reply = Reply(200, headers={"ETag": etag})
            reply.effect = lambda: self.objects.store(path, request.body, etag)
            return reply
        if request.method == "DELETE":
            return Reply(204, effect=lambda: self.objects.versions.pop(path, None))
        return s3_error(405, "MethodNotAllowed")

    def continue_upload(self, request, upload_id):
        upload = self.uploads.get(upload_id)
        if upload is None or upload.path != request.path:
            return s3_error(404, "NoSuchUpload")
        if request.method == "PUT" and "partNumber" in request.query:
            reply = Reply(200, headers={"ETag": md5_etag(request.body)})
            number = int(request.query["partNumber"])
            reply.effect = lambda: upload.parts.update({number: request.body})
            return reply
        if request.method == "POST":
            return self.complete_upload(request, upload_id, upload)
        if request.method == "DELETE":
            return Reply(204, effect=lambda: self.uploads.pop(upload_id, None))
        return s3_error(405, "MethodNotAllowed")

    def complete_upload(self, request, upload_id, upload):
        try:
            listed = ElementTree.fromstring(request.body).findall("{*}Part")
            numbers = [int(part.findtext("{*}PartNumber", "")) for part in listed]
        except (ElementTree.ParseError, ValueError):
            numbers = []
        if not numbers:
            return s3_error(400, "MalformedXML")
        if numbers != sorted(set(numbers)):
            return s3_error(400, "InvalidPartOrder")
        if not all(number in upload.parts for number in numbers):
            return s3_error(400, "InvalidPart")
        parts = [upload.parts[number] for number in numbers]
        digests = [hashlib.md5(part).hexdigest() for part in parts]
        if digests != [part.findtext("{*}ETag", "").strip('"') for part in listed]:
            return s3_error(400, "InvalidPart")
        etag = md5_etag(bytes.fromhex("".join(digests)), f"-{len(parts)}")

        def commit():
            self.objects.store(upload.path, b"".join(parts), etag)
            self.uploads.pop(upload_id, None)

        reply = xml_reply(200, "CompleteMultipartUploadResult", ETag=etag)
        reply.effect = commit
        return reply
