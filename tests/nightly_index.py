"""PyTorch's nightly index on loopback, with its layout and its quirks, serving real torch.

A wheel holds an installed release's files under a nightly's version. Its few huge libraries are
linked to that release's at start-up, so that a wheel takes seconds to make and to install.
"""

import contextlib
import hashlib
import http.server
import re
import threading
import zipfile
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.tags import platform_tags

_HUGE = 5_000_000
_LEFT_OUT = ("include", "share", "test", "__pycache__")
_LINKER = """
import os
for name, target in {links!r}.items():
    path = os.path.join(os.path.dirname(__file__), name)
    if not os.path.lexists(path):
        os.symlink(target, path)
"""


def nightly(day):
    return f"2.17.0.dev202612{day:02}"


def commit_of(version):
    return hashlib.sha1(version.encode()).hexdigest()


def repackaged(python, version, folder, variant="cpu", extra=""):
    """`extra` is added to torch/__init__.py."""
    (site,) = Path(python).parents[1].glob("lib/*/site-packages")
    (real,) = distributions(name="torch", path=[str(site)])
    cpython = site.parent.name.replace("python", "cp").replace(".", "")
    build, tag = f"{version}+{variant}", f"{cpython}-{cpython}-{next(iter(platform_tags()))}"
    files, links = {}, {}
    for path in (site / "torch").rglob("*"):
        name = path.relative_to(site)
        if path.is_file() and not set(name.parts) & set(_LEFT_OUT):
            if path.stat().st_size > _HUGE:
                links[str(name)] = str(path)
            else:
                files[str(name)] = path.read_bytes()
    text = files["torch/version.py"].decode()
    text = re.sub(r"__version__ = .*", f"__version__ = {build!r}", text)
    files["torch/version.py"] = re.sub(
        r"git_version = .*", f"git_version = {commit_of(version)!r}", text
    )
    files["torch/__init__.py"] += f"\n{extra}\n".encode()
    files["libraries.pth"] = "import link_libraries\n"
    files["link_libraries.py"] = _LINKER.format(links=links)
    info = f"torch-{build}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in real.requires)
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: torch\nVersion: {build}\n{needs}"
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    path = folder / f"torch-{build}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path


class NightlyIndex:
    """Links are absolute and to another port, have %2B and no hash. What is missing is a 403."""

    def __init__(self, folder):
        self.folder, self.down = folder, False
        folder.mkdir(exist_ok=True)

    def add(self, python, day, **options):
        return repackaged(python, nightly(day), self.folder, **options)

    def drop(self, day):
        for path in self.folder.glob(f"torch-{nightly(day)}+*"):
            path.unlink()

    @contextlib.contextmanager
    def served(self):
        with self._server(self._listing) as pages, self._server(self._wheel) as self._files:
            self.root = f"{pages}/whl/nightly"
            self.url = f"{self.root}/cpu"
            yield self

    def _listing(self, path):
        asked = re.fullmatch(r"/whl/nightly/(\w+)/torch/", path)
        names = sorted(p.name for p in self.folder.glob(f"torch-*+{asked[1]}-*")) if asked else []
        links = (f'<a href="{self._files}/whl/{quote(name)}">{name}</a><br/>' for name in names)
        return (
            f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>".encode() if names else None
        )

    def _wheel(self, path):
        wheel = self.folder / unquote(path).rpartition("/")[2]
        return wheel.read_bytes() if wheel.is_file() else None

    @contextlib.contextmanager
    def _server(self, content_of):
        index = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_HEAD(self):
                content = None if index.down else content_of(self.path)
                self.send_response(503 if index.down else 403 if content is None else 200)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(content or b"")))
                self.end_headers()
                return content or b""

            def do_GET(self):
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(self.do_HEAD())

            def log_message(self, *_):
                pass

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()
