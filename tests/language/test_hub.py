"""Names on the hub, against a stand-in for it on the loopback."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

import tenon
from tenon.language._folders import pick_gguf, pick_weights

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        self.server.paths.append(path)
        name = path.partition("/resolve/")[2].partition("/")[2]
        if "/owner/tiny.1" not in path:
            body = None
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": digest(data)}
                for name, data in files.items()
            ]
            body = json.dumps(entries).encode()
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "owner/tiny.1", "sha": COMMIT, "siblings": siblings}).encode()
        else:
            body = files.get(name)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", len(body or b""))
        self.send_header("ETag", digest(body or b""))
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(chat_folder, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        server.files = {path.name: path.read_bytes() for path in chat_folder.iterdir()}
        server.files |= dict.fromkeys(["pytorch_model.bin", "onnx/model.onnx", "code.py"], b"no")
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        server.run = lambda *line: subprocess.run(
            ["tenon", *line], env=os.environ | settings, cwd=tmp_path, capture_output=True
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_only_what_is_needed_is_downloaded_and_only_once(hub, chat_folder, tmp_path):
    first = hub.run("chat", "owner/tiny.1", "Hello", "--max-tokens", "4")
    assert first.returncode == 0 and b"downloading owner/tiny.1" in first.stderr, first.stderr
    fetched = {path.partition("/main/")[2] for path in hub.paths if "/resolve/" in path}
    assert fetched == {path.name for path in chat_folder.iterdir()}

    hub.paths.clear()
    assert hub.run("compile", "owner/tiny.1").returncode == 0
    assert hub.run("chat", "tiny.1.tenon", "Hello", "--max-tokens", "4").stdout == first.stdout
    assert hub.paths == []


@pytest.mark.parametrize("command", ["chat", "compile"])
def test_a_mistyped_name_says_so(hub, command):
    result = hub.run(command, "owner/tinny")
    assert result.returncode == 1
    assert b"owner/tinny: there is no such file or folder, and the hub refuses" in result.stderr


def test_a_gguf_file_is_picked_by_its_ending():
    names = ["README.md", "mmproj-Q4_0.gguf", "m-Q4_0.gguf", "m-Q4_0_8_8.gguf", "m.bf16.gguf"]
    names += ["m.f16.gguf", "big/m-Q6_K-00001-of-00002.gguf", "big/m-Q6_K-00002-of-00002.gguf"]
    assert pick_gguf(names, None) == ["m-Q4_0.gguf"]
    assert pick_gguf(names, "F16") == pick_gguf(names, "m.f16.gguf") == ["m.f16.gguf"]
    assert pick_gguf(names, "q6_k") == names[-2:]
    assert pick_gguf([*names, "model.safetensors"], None) == []
    with pytest.raises(tenon.Error, match=r"name one of its GGUF files: .*m\.bf16\.gguf"):
        pick_gguf(names, "Q5_K")


def test_shards_are_taken_and_pickles_are_not(tmp_path):
    shards = ["model.safetensors.index.json", "model-00001-of-00001.safetensors"]
    assert pick_weights([*shards, "consolidated.safetensors", "a.bin"], tmp_path) == shards
    with pytest.raises(tenon.Error, match="pickles are never read"):
        pick_weights(["pytorch_model.bin"], tmp_path)
