#!/usr/bin/env python3
"""The alert forwarder. It is `stream-bayes forward`, with the same options and variables."""

import sys

from stream_bayes.cli import main

if __name__ == "__main__":
    main(["forward", *sys.argv[1:]])
