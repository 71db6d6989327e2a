"""A stand-in for the Hub on loopback, with faults to order."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPO = "someone/tiny"


@dataclass
class Fault:
    request: str  # A pattern for "METHOD path", with " range" after a range request.
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: str = "whole"  # Or "dropped", or "corrupt".
    times: int = 1000


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, [], []

    @property
    def commit(self):
        return git_hash(b"".join(self.files.values()))

    def downloads(self):
        return [line.rpartition("/")[2] for line in self.requests if re.fullmatch(r"GET \S*/resolve/\S*", line)]

    def listing(self):
        for name, content in self.files.items():
            lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
            entry = {"type": "file", "path": name, "size": len(content), "oid": git_hash(content)}
            yield entry | ({"lfs": lfs} if is_large(name) else {})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        line = f"{self.command} {path}{' range' if span else ''}"
        hub.requests.append(line)
        fault = next((f for f in hub.faults if f.times and re.search(f.request, line)), Fault(""))
        fault.times -= 1
        status, headers, body = self.answer(path) if fault.status == 200 else (fault.status, fault.headers, b"")
        if fault.body == "corrupt":
            body = body[:-8] + bytes([body[-8] ^ 1]) + body[-7:]
        if span and status == 200:
            status, body = 206, body[int(span[1]) : int(span[2]) + 1 if span[2] else None]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault.body == "dropped" else body)

    do_HEAD = do_GET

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
        content = hub.files[name]
        etag = hashlib.sha256(content).hexdigest() if is_large(name) else git_hash(content)
        return 200, {"ETag": f'"{etag}"', "X-Repo-Commit": hub.commit}, content

    def log_message(self, *_):
        pass
