"""Serve the page to this machine alone, and read the runs again whenever it asks."""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ..errors import InputError

LOOPBACK = "127.0.0.1"


class PageServer(ThreadingHTTPServer):
    """It has no file to give away. `pages` has a function for each name that it answers to."""

    def __init__(self, pages: dict[str, Callable[[], bytes]], port: int) -> None:
        # Other users of the machine, and other sites in the browser, can reach the port, but cannot guess the path.
        folder = f"/{secrets.token_urlsafe(12)}/"
        self.pages = {folder + name: page for name, page in pages.items()}
        self.reading = threading.Lock()
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on port {port}: {error}. Give another --port, or none.") from error
        self.address = f"http://{LOOPBACK}:{self.server_port}{folder}"


class _Handler(BaseHTTPRequestHandler):
    server: PageServer

    def do_GET(self) -> None:
        if self.path not in self.server.pages:
            self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Open the address that `coach-lite report` printed.")
            return
        try:
            with self.server.reading:
                page = self.server.pages[self.path]()
        except InputError as error:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, "text/plain", str(error).encode(errors="backslashreplace"))
        else:
            self._answer(HTTPStatus.OK, "text/html", page)

    def _answer(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        with suppress(ConnectionError):  # the tab was closed meanwhile
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        """A line for each refresh would only fill the terminal."""


def serve_until_interrupted(pages: dict[str, Callable[[], bytes]], port: int) -> None:
    with PageServer(pages, port) as server, suppress(KeyboardInterrupt):
        print(f"Watching at {server.address}\nPress Ctrl+C to stop and write the report's files.", flush=True)
        server.serve_forever()
