"""Our side of the comparison, run as the baseline is. It prints messages a second.

python drain.py redis://127.0.0.1:PORT STREAM CONFIG_AS_JSON
"""

import json
import sys
import time

from stream_bayes import Client, Config, Worker

if __name__ == "__main__":
    url, stream, settings = sys.argv[1:]
    config = Config.of(json.loads(settings) | {"sources": {"bench": {"stream": stream}}})
    worker = Worker(url, config)
    started = time.perf_counter()
    worker.drain()
    seconds = time.perf_counter() - started
    print(round(Client(url).status().received / seconds))
