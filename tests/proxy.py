"""A loopback proxy that lets a command reach Redis and then loses the reply."""

import socket
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import urlsplit


class LossyProxy(ThreadingTCPServer):
    """`loses` sees each piece of a request, and says whether the next reply is to be lost."""

    daemon_threads = True

    def __init__(self, url, loses):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.loses, self.lost = ("127.0.0.1", urlsplit(url).port), loses, 0
        self.port = self.server_address[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseRequestHandler):
    doomed = False

    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as redis:
            for each in (redis, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Thread(target=self._replies, args=(redis,), daemon=True).start()
            while request := self.request.recv(1 << 16):
                self.doomed = self.doomed or self.server.loses(request)
                redis.sendall(request)
            redis.shutdown(socket.SHUT_RDWR)

    def _replies(self, redis):
        with suppress(OSError):
            while (reply := redis.recv(1 << 16)) and not self.doomed:
                self.request.sendall(reply)
            self.server.lost += self.doomed
            self.request.shutdown(socket.SHUT_RDWR)
