"""A stand-in for the Hub and its Xet storage on loopback, with faults to order."""

import hashlib
import json
import re
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPO = "someone/tiny"
GATED = {"X-Error-Code": "GatedRepo"}
MASK = "*" * 64
PAGE = "<!DOCTYPE html><html><body>Accès refusé: please sign in.</body></html>"
XET_CHUNK = 2**14


@dataclass
class Fault:
    request: str  # A pattern for "METHOD path", with " range" after a range request.
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: str = "whole"  # Or "dropped", "corrupt", or a proxy's "page".
    times: int = 1000
    encoding: str = "utf-8"  # Of the page.


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def xet_hash(content):
    return sha256(b"xet" + content)


def xet_chunks(content):
    """Each after its header: a version, the stored size, no compression, the size."""
    parts = (content[start : start + XET_CHUNK] for start in range(0, len(content), XET_CHUNK))
    return [(b"\0" + len(part).to_bytes(3, "little")) * 2 + part for part in parts]


class Hub(ThreadingHTTPServer):
    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, [], []
        self.git_algorithm, self.locked, self.xet = "sha1", False, False  # Locked is gated, without access.

    @property
    def commit(self):
        return self.git_hash(b"".join(self.files.values()))

    def git_hash(self, content):
        return hashlib.new(self.git_algorithm, b"blob %d\0" % len(content) + content).hexdigest()

    def etag(self, name):
        return sha256(self.files[name]) if is_large(name) else self.git_hash(self.files[name])

    def downloads(self):
        return [line.rpartition("/")[2] for line in self.requests if re.fullmatch(r"GET \S*/resolve/\S*", line)]

    def listing(self):
        for name, content in self.files.items():
            lfs = {"oid": MASK if self.locked else sha256(content), "size": len(content), "pointerSize": 130}
            entry = {"type": "file", "path": name, "size": len(content), "oid": self.git_hash(content)}
            yield entry | ({"lfs": lfs} if is_large(name) else {})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        line = f"{self.command} {path}{' range' if span else ''}"
        hub.requests.append(line)
        fault = next((f for f in hub.faults if f.times and re.search(f.request, line)), Fault(""))
        fault.times -= 1
        if fault.body == "page":
            status, headers, body = fault.status, {"Content-Type": "text/html"}, PAGE.encode(fault.encoding)
        elif fault.status != 200:
            status, headers, body = fault.status, fault.headers, b""
        elif path.startswith("/xet/"):
            status, headers, body = self.answer_xet(path, int(span[1]) if span else 0)
        else:
            status, headers, body = self.answer(path)
            if span and status == 200:
                status, body = 206, body[int(span[1]) : int(span[2]) + 1 if span[2] else None]
        if fault.body == "corrupt":
            body = body[:-8] + bytes([body[-8] ^ 1]) + body[-7:]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.send_body(body[: len(body) // 2] if fault.body == "dropped" else body)

    do_HEAD = do_GET

    def send_body(self, body):
        self.wfile.write(body)

    def answer(self, path):
        hub = self.server
        found = re.fullmatch(rf"(?:/api/models)?/{REPO}/(revision|tree|resolve)/([^/]+)/?(.*)", path)
        if not found:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        view, revision, name = found.groups()
        if revision not in ("main", hub.commit):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if view != "resolve":
            content = list(hub.listing()) if view == "tree" else {"id": REPO, "sha": hub.commit}
            return 200, {}, json.dumps(content).encode()
        if hub.locked:
            return 401, GATED, b""
        headers = {"ETag": f'"{hub.etag(name)}"', "X-Repo-Commit": hub.commit}
        if hub.xet and is_large(name):
            headers |= {"X-Xet-Hash": xet_hash(hub.files[name]), "X-Xet-Refresh-Route": f"{hub.url}/xet/token"}
        return 200, headers, hub.files[name]

    def answer_xet(self, path, start):
        """Each file is one run of chunks, in a block that has the file's own hash."""
        hub = self.server
        if path == "/xet/token":
            access = {"X-Xet-Access-Token": "xet-secret", "X-Xet-Token-Expiration": int(time.time()) + 3600}
            return 200, access | {"X-Xet-Cas-Url": f"{hub.url}/xet"}, b""
        view, _, key = path.removeprefix("/xet/").rpartition("/")
        content = next((content for content in hub.files.values() if xet_hash(content) == key), None)
        if content is None or view not in ("v1/reconstructions", "block"):
            return 404, {}, b""
        chunks = xet_chunks(content)
        if view == "block":
            return 206, {}, b"".join(chunks)
        if start >= len(content):
            return 416, {}, b""
        run = {"range": {"start": 0, "end": len(chunks)}}
        stored = {"start": 0, "end": sum(map(len, chunks)) - 1}
        plan = {
            "offset_into_first_range": start,
            "terms": [run | {"hash": key, "unpacked_length": len(content)}],
            "fetch_info": {key: [run | {"url": f"{hub.url}/xet/block/{key}?signature=secret", "url_range": stored}]},
        }
        return 200, {}, json.dumps(plan).encode()

    def log_message(self, *_):
        pass
