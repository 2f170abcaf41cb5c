"""A stand-in for Google Cloud Storage, on the loopback interface.

It has the part of the JSON API that TensorFlow and TensorStore use. TensorFlow's addresses are
fixed, so the server also acts as its HTTPS proxy, and answers what it was asked to pass on.
"""

import contextlib
import itertools
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import trustme

NAME = "pages"
HOSTS = ("www.googleapis.com", "storage.googleapis.com")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            secure = self.server.tls.wrap_socket(self.connection, server_side=True)
            Handler(secure, self.client_address, self.server)
        self.close_connection = True

    def answer(self):
        url = urlsplit(self.path)
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = b"".join(iter(self.chunk, b""))
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, headers = self.outcome(url.path, dict(parse_qsl(url.query)), body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = answer  # noqa: N815

    def chunk(self):
        return self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]

    def outcome(self, path, query, body):
        objects = self.server.objects
        parts = re.fullmatch(rf"(?:(?:/upload)?/storage/v1/b)?/{NAME}(/o\b)?/?(.*)", path)
        if not parts:
            return 404, {}, {}
        source, _, copy = map(unquote, parts[2].partition(f"/rewriteTo/b/{NAME}/o/"))
        name = source or query.get("name")
        if not name or path.endswith("/storageLayout"):
            return 200, self.listing(query) if parts[1] else {"name": NAME}, {}
        generation = str(objects[name][0] if name in objects else 0)
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, {}, {}
        if query.get("uploadType") == "resumable":
            place = f"https://{HOSTS[0]}/upload/storage/v1/b/{NAME}/o?name={quote(name)}"
            return 200, {}, {"Location": place}
        if path.startswith("/upload"):
            objects[name] = next(self.server.generations), body
            return 200, self.described(name), {}
        if name not in objects:
            return 404, {}, {}
        if copy:
            objects[copy] = next(self.server.generations), objects[name][1]
            return 200, {"done": True}, {}
        if self.command == "DELETE":
            del objects[name]
            return 204, b"", {}
        if query.get("ifGenerationNotMatch") == generation:
            return 304, b"", {}
        if path.startswith("/storage") and query.get("alt") != "media":
            return 200, self.described(name), {}
        return self.download(objects[name][1], {"x-goog-generation": generation})

    def download(self, content, headers):
        if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, headers
        start = int(wanted[1]) if wanted[1] else max(len(content) - int(wanted[2]), 0)
        part = content[start : int(wanted[2]) + 1 if all(wanted.groups()) else None]
        span = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return (206, part, headers | {"Content-Range": span}) if part else (416, b"", {})

    def described(self, name):
        generation, content = self.server.objects[name]
        sizes = {"size": str(len(content)), "generation": str(generation)}
        return {"name": name, "updated": "2027-01-01T00:00:00.000Z", **sizes}

    def listing(self, query):
        prefix, end = query.get("prefix", ""), query.get("endOffset", "\U0010ffff")
        names = sorted(n for n in self.server.objects if n.startswith(prefix))
        names = [name for name in names if query.get("startOffset", "") <= name < end]
        deeper = {n for n in names if "delimiter" in query and "/" in n[len(prefix) :]}
        return {
            "items": [self.described(name) for name in names if name not in deeper],
            "prefixes": sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper}),
        }


@contextlib.contextmanager
def serving(folder):
    """Yields the objects, and an environment in which no client looks for Google or its tokens."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(*HOSTS).configure_cert(server.tls)
        server.objects, server.generations, server.lock = {}, itertools.count(1), threading.Lock()
        server.handle_error = lambda *_: None  # Killed clients hang up.
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield (
            server.objects,
            dict.fromkeys(["https_proxy", "HTTPS_PROXY", "STORAGE_EMULATOR_HOST"], address)
            | dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1")
            | {
                "TENSORSTORE_GCS_HTTP_URL": address,
                "TENSORSTORE_GCS_BACKEND": "gcs",
                "CURL_CA_BUNDLE": str(folder / "authority.pem"),
                "GOOGLE_AUTH_TOKEN_FOR_TESTING": "token",
                "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "none.json"),
                "GCE_METADATA_HOST": address.removeprefix("http://"),
                "GCE_METADATA_ROOT": address.removeprefix("http://"),
                "NO_GCE_CHECK": "true",
            },
        )
        server.shutdown()
