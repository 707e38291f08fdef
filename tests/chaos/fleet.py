"""Worker processes, and what can be done to them."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

from chaos import forking


class Nursery(subprocess.Popen):
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        # In a session of its own it outlives Ctrl-C, and can still end a frozen worker.
        super().__init__([sys.executable, forking.__file__], **pipes, start_new_session=True)

    def ask(self, *request):
        print(json.dumps(request), file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())


class Fleet:
    """The deployed program, several times over. A worker is known by its process id."""

    def __init__(self, nursery, url, folder, config):
        self._nursery, self.log, self.workers = nursery, folder / "workers.log", []
        (folder / "config.toml").write_text(config)
        self.log.touch()
        self._arguments = ["--redis", url, "--config", str(folder / "config.toml")]

    def start(self):
        self.workers.append(self._nursery.ask("start", str(self.log), self._arguments))

    def end(self, worker, by=signal.SIGKILL):
        os.kill(worker, by)
        self.workers.remove(worker)
        status = self._nursery.ask("reap", worker, True)
        assert status == (-by if by == signal.SIGKILL else 0), self.last_words()

    def replace(self, worker):
        self.end(worker)
        self.start()

    def freeze(self, *workers):
        for worker in workers:
            os.kill(worker, signal.SIGSTOP)

    def thaw(self, *workers):
        for worker in workers:
            os.kill(worker, signal.SIGCONT)

    @contextmanager
    def frozen(self, *workers):
        self.freeze(*workers)
        yield
        self.thaw(*workers)

    def check_alive(self):
        for worker in self.workers:
            if (status := self._nursery.ask("reap", worker, False)) is not None:
                self.workers.remove(worker)
                raise AssertionError(f"a worker ended with status {status}\n{self.last_words()}")

    def last_words(self):
        return "\n".join(self.log.read_text().splitlines()[-40:])

    def close(self):
        for worker in self.workers:
            os.kill(worker, signal.SIGKILL)
            self._nursery.ask("reap", worker, True)
