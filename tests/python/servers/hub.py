"""A Hugging Face hub and its content network, as two faulty servers."""

import base64
import hashlib
import itertools
import json
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from .faulty import Faulty
from .messages import Reply
from .store import json_reply

SMALL_SUFFIXES = (".json", ".md", ".txt", ".csv")
NAME = r"(?P<name>[^/]+(?:/[^/]+)?)"
RESOLVE = re.compile(rf"/(?:(?P<kind>datasets|spaces)/)?{NAME}/(?P<verb>resolve)/(?P<rest>.*)")
API = re.compile(rf"/api/(?P<kind>\w+)/{NAME}/(?P<verb>revision|tree)/(?P<rest>.*)")


def is_large(path):
    return not path.endswith(SMALL_SUFFIXES)


def hash_of(path, content):
    if is_large(path):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def error(status, code=None, message="Refused", **headers):
    headers = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}) | headers
    return Reply(status, json.dumps({"error": message}).encode(), headers)


def serve(request, content, **headers):
    if request.range is None or request.method == "HEAD":
        return Reply(200, content, headers)
    span = range(len(content))[slice(*request.range)]
    if not span:
        return Reply(416, b"", {"Content-Range": f"bytes */{len(content)}"})
    headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(content)}"
    return Reply(206, content[span.start : span.stop], headers)


@dataclass
class Repository:
    commits: dict = field(default_factory=dict)  # Each has contents by path.
    refs: dict = field(default_factory=dict)
    secrecy: str | None = None  # "private" or "gated"


class Hub:
    """`front` is the hub, and `network` serves large files to those with a ticket from it."""

    TOKEN = "hf_the_secret"

    def __init__(self):
        self.repositories = {}
        self.renamed = {}
        self.page_size = 1000
        self.serves_all = False  # As a mirror does, with no redirects.
        self.binds = "ranges"  # A ticket: to a range that was asked for, or to its "first use".
        self.shows_policy = True
        self.tickets = {}  # Clearing it makes them all expire.
        self.serials = itertools.count()
        self.blobs = {}
        self.refused = []
        self.front, self.network = Faulty(), Faulty()
        self.front.store.answer, self.network.store.answer = self.answer, self.deliver

    def __enter__(self):
        self.url = self.front.__enter__().url
        self.network.__enter__()
        return self

    def __exit__(self, *_):
        try:
            self.front.__exit__()
        finally:
            self.network.__exit__()

    def commit(self, name, files, revision="main", kind="models", secrecy=None):
        """Makes the revision a new commit with just those files, and gives its hash."""
        repository = self.repositories.setdefault((kind, name), Repository(secrecy=secrecy))
        commit = hashlib.sha1(f"{self.url} {next(self.serials)}".encode()).hexdigest()
        hashes = {path: hash_of(path, content) for path, content in files.items()}
        self.blobs |= {hashes[path]: content for path, content in files.items()}
        repository.commits[commit], repository.refs[revision] = hashes, commit
        return commit

    def fill_cache(self, cache, name, paths=None, kind="models", tree=False):
        """Leaves what the hub's client would after a download of main. Gives the snapshot."""
        repository = self.repositories[kind, name]
        commit = repository.refs["main"]
        hashes = repository.commits[commit]
        folder = cache / f"{kind}--{name.replace('/', '--')}"
        for part in ("refs", "blobs", "trees", f"snapshots/{commit}"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / "refs/main").write_text(commit)
        for path in hashes if paths is None else paths:
            (folder / "blobs" / hashes[path]).write_bytes(self.blobs[hashes[path]])
            link = folder / "snapshots" / commit / path
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to("../" * (2 + path.count("/")) + f"blobs/{hashes[path]}")
        if tree:
            files = {path: {"size": len(self.blobs[blob])} for path, blob in hashes.items()}
            listed = json.dumps({"format_version": 1, "files": files})
            (folder / f"trees/{commit}.json").write_text(listed)
        return folder / "snapshots" / commit

    def asked(self, word):
        return [request for request in self.front.log if f"/{word}/" in request.target]

    def answer(self, request):
        target = request.target.partition("?")[0]
        if target.startswith("/api/resolve-cache/"):
            blob = request.query["etag"]
            commit = target.split("/")[3]
            return serve(request, self.blobs[blob], ETag=f'"{blob}"', **{"X-Repo-Commit": commit})
        if not (match := API.fullmatch(target) or RESOLVE.fullmatch(target)):
            return error(404)
        name = match["name"]
        if name in self.renamed:
            return Reply(
                307, b"", {"Location": request.target.replace(name, self.renamed[name], 1)}
            )
        repository = self.repositories.get((match["kind"] or "models", name))
        if refusal := self.check_access(request, repository, match["verb"]):
            return refusal
        revision, _, path = map(unquote, match["rest"].partition("/"))
        commit = repository.refs.get(revision, revision)
        if commit not in repository.commits:
            return error(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        if match["verb"] == "revision":
            siblings = [{"rfilename": path} for path in repository.commits[commit]]
            return json_reply(200, {"id": name, "sha": commit, "siblings": siblings})
        if match["verb"] == "tree":
            return self.list(request, repository.commits[commit], path)
        if path not in repository.commits[commit]:
            return error(404, "EntryNotFound", "Entry not found", **{"X-Repo-Commit": commit})
        return self.resolve(request, commit, path, repository.commits[commit][path])

    def check_access(self, request, repository, verb):
        given = request.headers.get("authorization")
        is_owner = given == f"Bearer {self.TOKEN}"
        if repository is None or (repository.secrecy == "private" and not is_owner):
            if given:
                return error(404, "RepoNotFound", "Repository not found")
            return error(401, None, "Invalid username or password.")
        if repository.secrecy == "gated" and not is_owner and verb == "resolve":
            return error(403 if given else 401, "GatedRepo", "Access to model is restricted.")
        return None

    def list(self, request, hashes, folder):
        start = folder + "/" if folder else ""
        is_deep = request.query.get("recursive", "").lower() == "true"
        entries = {}
        for path in (path for path in hashes if path.startswith(start)):
            parts = path[len(start) :].split("/")
            for count in range(1, len(parts) + 1 if is_deep else 2):
                is_file = count == len(parts)
                entries[start + "/".join(parts[:count])] = {
                    "type": "file" if is_file else "directory",
                    "oid": hashes[path][:40],
                    "size": len(self.blobs[hashes[path]]) if is_file else 0,
                }
        if folder and not entries:
            return error(404, "EntryNotFound", f"{folder} does not exist")
        first = int(request.query.get("cursor", "0").rpartition("=")[2])
        end = first + self.page_size
        reply = json_reply(200, [{"path": k} | v for k, v in entries.items()][first:end])
        if end < len(entries):
            query = f"recursive={is_deep}&cursor={'x' * 300}%3D{end}"
            link = f"{self.url}{request.target.partition('?')[0]}?{query}"
            reply.headers["Link"] = f'<{self.url}/?cursor=0>; rel="first", <{link}>; rel="next"'
        return reply

    def resolve(self, request, commit, path, blob):
        headers = {"X-Repo-Commit": commit}
        if self.serves_all:
            return serve(request, self.blobs[blob], ETag=f'"{blob}"', **headers)
        headers |= {"X-Linked-ETag": f'"{blob}"', "ETag": 'W/"of-the-redirect"'}
        if not is_large(path):
            headers["Location"] = f"/api/resolve-cache/{commit}/{quote(path)}?etag={blob}"
            return Reply(307, b"Redirecting", headers)
        ticket = str(next(self.serials))
        bound = request.headers.get("range") if self.binds == "ranges" else None
        self.tickets[ticket] = bound
        # The padding moves the condition through the three offsets that base64 has.
        policy = {"Resource": "x" * (int(ticket) % 3)}
        policy |= {"ByteRange": {"ExpectedHeader": bound}} if bound and self.shows_policy else {}
        encoded = base64.b64encode(json.dumps(policy).encode(), b"-~").decode().replace("=", "_")
        headers["X-Linked-Size"] = str(len(self.blobs[blob]))
        headers["Location"] = f"{self.network.url}/{ticket}/{blob}?Policy={encoded}&Signature=sly"
        return Reply(302, b"Found", headers)

    def deliver(self, request):
        """Each ticket has a path and an ETag of its own."""
        _, ticket, blob = request.path.split("/")
        wanted = request.headers.get("range")
        if self.tickets.get(ticket, "expired") not in (None, wanted):
            self.refused.append(request)
            return Reply(403, b"Auth failed")
        if self.binds == "first use":
            self.tickets[ticket] = wanted
        return serve(request, self.blobs[blob], ETag=f'"{ticket}"')
