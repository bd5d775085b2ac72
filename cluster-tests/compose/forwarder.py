"""Stands in for a port that Docker publishes."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Forwarder(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: tuple[str, int], target: tuple[str, int]) -> None:
        super().__init__(address, Connection)
        self.target = target
        # What each client has sent.
        self.sent: list[bytearray] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Connection(socketserver.BaseRequestHandler):
    server: Forwarder

    def handle(self) -> None:
        client, sent = self.request, bytearray()
        self.server.sent.append(sent)
        with suppress(OSError), socket.create_connection(self.server.target) as node:
            while True:
                for source in select.select([client, node], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    if source is client:
                        sent += data
                    (node if source is client else client).sendall(data)
