"""One bucket behind as much of Cloud Storage's JSON API as gcsfs, TensorStore and ArrayRecord use, on 127.0.0.1."""

import base64
import contextlib
import hashlib
import itertools
import json
import threading
from typing import NamedTuple

import flask
import google_crc32c
import pytest
import waitress

BUCKET = "gs://mock"


class Object(NamedTuple):
    content: bytes
    generation: int


class Bucket:
    """`history` has the objects after each change: all that a kill could leave behind."""

    def __init__(self):
        self.objects = {}
        self.history = []
        self._generations = itertools.count(1)
        self._lock = threading.RLock()
        self.app = flask.Flask(__name__)
        self.app.add_url_rule("/<path:route>", view_func=self._handle_request, methods=["GET", "POST", "DELETE"])

    def put(self, name, content):
        """None deletes."""
        with self._lock:
            others = {key: value for key, value in self.objects.items() if key != name}
            self.objects = others if content is None else others | {name: Object(content, next(self._generations))}
            self.history.append(self.objects)

    def _get_metadata(self, name):
        content, generation = self.objects[name]
        digest = base64.b64encode(hashlib.md5(content).digest()).decode()
        numbers = {"size": str(len(content)), "generation": str(generation), "metageneration": "1"}
        numbers["crc32c"] = base64.b64encode(google_crc32c.value(content).to_bytes(4)).decode()
        return {"kind": "storage#object", "bucket": "mock", "name": name, "md5Hash": digest, **numbers}

    def _list(self, prefix, delimiter):
        names = sorted(name for name in self.objects if name.startswith(prefix))
        nested_names = {name for name in names if delimiter and "/" in name[len(prefix) :]}
        prefixes = sorted({name[: name.index("/", len(prefix)) + 1] for name in nested_names})
        items = [self._get_metadata(name) for name in names if name not in nested_names]
        return {"kind": "storage#objects", "items": items, "prefixes": prefixes}

    def _upload(self, request, name):
        content = request.get_data()
        if request.args["uploadType"] == "resumable":
            return "", 200, {"Location": f"{request.base_url}?uploadType=media&name={request.json['name']}"}
        if request.args["uploadType"] == "multipart":
            parts = content.split(b"\n--" + request.mimetype_params["boundary"].encode())
            metadata, content = (part.partition(b"\n\n")[2] for part in parts[:2])
            name = json.loads(metadata)["name"]
        self.put(name, content)
        return self._get_metadata(name)

    def _move(self, source, destination):
        self.put(destination, self.objects[source].content)
        self.put(source, None)
        return self._get_metadata(destination)

    def _download(self, request, name):
        content, generation = self.objects[name]
        headers = {"x-goog-generation": generation, "x-goog-metageneration": 1}
        response = flask.Response(content, headers=headers | {"x-goog-stored-content-length": len(content)})
        if request.range and request.range.ranges[0][0] < -len(content):  # Werkzeug refuses a tail that is too long.
            request.environ["HTTP_RANGE"] = "bytes=0-"
        return response.make_conditional(request.environ, accept_ranges=True, complete_length=len(content))

    def _handle_request(self, route):
        request = flask.request
        bucket, _, rest = route.partition("v1/b/")[2].partition("/")
        if bucket != "mock":
            return _make_error(401, "Anonymous caller") if bucket == "private" else _make_error(404, "No such bucket")
        name = rest.removeprefix("o").removeprefix("/") or request.args.get("name")
        with self._lock:
            generation = str(self.objects[name].generation if name in self.objects else 0)
            if request.args.get("ifGenerationMatch", generation) != generation:
                return _make_error(412, "Precondition failed")
            if request.method == "POST" and "/moveTo/o/" in (name or ""):
                return self._move(*name.split("/moveTo/o/"))
            if request.method == "POST":
                return self._upload(request, name)
            if not name:
                return self._list(request.args.get("prefix", ""), request.args.get("delimiter")) if rest else {}
            if name not in self.objects or request.args.get("generation", generation) != generation:
                return _make_error(404, "No such object")
            if request.args.get("ifGenerationNotMatch") == generation:
                return "", 304
            if request.method == "DELETE":
                self.put(name, None)
                return "", 204
            return self._download(request, name) if request.args.get("alt") == "media" else self._get_metadata(name)


def _make_error(code, message):
    return {"error": {"code": code, "message": message}}, code


def _redirect_clients(patch, host):
    """Sends every client to `host`, with credentials that need no look-up."""
    settings = {
        "STORAGE_EMULATOR_HOST": f"http://{host}",  # gcsfs
        "TENSORSTORE_GCS_HTTP_URL": f"http://{host}",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "mock",  # TensorStore
        "CLOUD_STORAGE_EMULATOR_ENDPOINT": f"http://{host}",  # ArrayRecord, which then sends no credentials
        "NO_GCE_CHECK": "true",
        "no_proxy": "127.0.0.1",
    }
    for name, value in (settings | {f"GCE_METADATA_{kind}": host for kind in ("HOST", "ROOT", "IP")}).items():
        patch.setenv(name, value)

    import fsspec
    from orbax.checkpoint._src.path import gcs_utils

    # Orbax, and gcsfs's default class, ask for a bucket's kind over gRPC, which this mock does not speak.
    patch.setattr(gcs_utils, "_get_bucket_info", lambda name: gcs_utils._BucketInfo())
    patch.setitem(fsspec.config.conf, "gcs", {"token": "anon", "endpoint_url": f"http://{host}"})
    plain = pytest.importorskip("gcsfs.core").GCSFileSystem
    for protocol in plain.protocol:
        fsspec.register_implementation(protocol, plain, clobber=True)


@contextlib.contextmanager
def serve_bucket():
    """Once in a process, since the clients keep the first address that they are given."""
    bucket = Bucket()
    server = waitress.create_server(bucket.app, host="127.0.0.1", port=0, connection_limit=500)
    threading.Thread(target=server.run, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        _redirect_clients(patch, f"127.0.0.1:{server.effective_port}")
        yield bucket
