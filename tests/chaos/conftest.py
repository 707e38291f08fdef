from contextlib import contextmanager

import pytest

from chaos.fleet import Nursery
from chaos.trial import Options, Trial


@pytest.fixture(scope="package")
def nursery(server_program):
    with Nursery() as nursery:
        yield nursery


@pytest.fixture
def under_load(nursery, tmp_path, request):
    """Workers and traffic on some servers. Leaving the block audits the counts."""

    @contextmanager
    def run(servers, **options):
        with Trial(servers, nursery, tmp_path, Options(**options)) as trial:
            trial.begin()
            yield trial
            print(f"\n{request.node.name}\n  {trial.end()}")

    return run
