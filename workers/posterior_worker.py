#!/usr/bin/env python3
"""The posterior worker. It is `stream-bayes worker`, with the same options and variables."""

import sys

from stream_bayes.cli import main

if __name__ == "__main__":
    main(["worker", *sys.argv[1:]])
