"""Run the benchmarks on a throwaway server: `make bench`, or `python benchmarks/run.py --help`."""

import argparse
import sys

import analyze
import decisions
import history
import live
import mathematics
import throughput
import web
from redis import Redis

from stream_bayes.store.local import find_server, throwaway_server

LIVE = {"latency": live.latency, "idle": live.idle}
SERVERLESS = {
    "analyze": analyze.measure,
    "maths": mathematics.measure,
    "compare": decisions.comparisons,
}
SIZED = {"history": history.measure, "acting": decisions.acting, "web": web.measure}


def main() -> None:
    names = [*throughput.CASES, *LIVE, *SIZED, *SERVERLESS]
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="a share of the full size")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"no such case: {min(unknown)}")
    program = find_server() or sys.exit(
        "The benchmarks need redis-server or valkey-server on PATH."
    )
    with throwaway_server(program) as url, Redis.from_url(url) as redis:
        for name in options.cases or names:
            redis.flushall()
            if name in LIVE:
                print(LIVE[name](url, 30 * options.scale), flush=True)
            elif name in SIZED:
                print(SIZED[name](url, options.scale), flush=True)
            elif name in SERVERLESS:
                print(SERVERLESS[name](options.scale, options.rounds), flush=True)
            else:
                case = throughput.CASES[name]
                print(throughput.measure(redis, case, options.scale, options.rounds), flush=True)


if __name__ == "__main__":
    main()
