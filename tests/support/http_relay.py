"""A relay on loopback that notes the HTTP requests on their way to a server, and changes none."""

import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import unquote


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as target, suppress(OSError):
            threading.Thread(target=self._answer, args=(target,), daemon=True).start()
            while data := self.request.recv(1 << 16):
                if line := re.match(rb"([A-Z]+) (\S+) HTTP/1", data):
                    request = (line[1].decode(), unquote(line[2].decode()))
                    self.server.requests.append(request)
                    self.server.before(*request)
                target.sendall(data)

    def _answer(self, target):
        with suppress(OSError):
            while data := target.recv(1 << 16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


class _Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def before(self, method, path):
        """For a test to replace."""


@contextmanager
def relay_to(port):
    """Gives a relay with its `url`, and its `requests` as (method, path)."""
    with _Relay(("127.0.0.1", 0), _Connection) as relay:
        relay.target = port
        relay.requests = []
        relay.url = f"http://127.0.0.1:{relay.server_address[1]}"
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
