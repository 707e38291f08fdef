"""Our side of the comparison, run as the baseline is. It prints what the drain cost, as JSON.

python drain.py redis://127.0.0.1:PORT CONFIG_AS_JSON
"""

import json
import sys
import time

from measuring import peak_megabytes

from stream_bayes import Config, Worker

if __name__ == "__main__":
    worker = Worker(sys.argv[1], Config.of(json.loads(sys.argv[2])))
    memory, cpu, started = peak_megabytes(), time.process_time(), time.perf_counter()
    worker.drain()
    cost = {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
    print(json.dumps(cost | {"megabytes": peak_megabytes() - memory}))
