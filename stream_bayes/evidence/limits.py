"""How many names the evidence takes. A producer that puts ids in names would fill any server."""

from typing import Annotated

from pydantic import Field

from stream_bayes.settings import Settings

_Limit = Annotated[int, Field(strict=True, ge=1)]


class Limits(Settings):
    campaigns: _Limit = 5_000_000
    variants: _Limit = 1000
    event_names: _Limit = 1000
