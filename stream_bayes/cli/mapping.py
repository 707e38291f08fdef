"""The options that say how a file is read."""

import codecs
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from stream_bayes.errors import ConfigError

if TYPE_CHECKING:
    from stream_bayes.config import Config
    from stream_bayes.events.source import Source
    from stream_bayes.files.blocks import Options


def _pairs(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning)


def _known_encoding(name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
        return name and codecs.lookup(name).name
    except LookupError:
        raise typer.BadParameter(f"there is no encoding {name}.") from None


Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not; - is standard input.",
    ),
]
_Pairs = list[str] | None


@dataclass(frozen=True)
class Mapping:
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="A source of the configuration.")
    ] = None
    maps: Annotated[_Pairs, _pairs("--map", "FIELD=COLUMN", "That column is the field.")] = None
    sets: Annotated[_Pairs, _pairs("--set", "FIELD=TEXT", "Every row has this value.")] = None
    renames: Annotated[_Pairs, _pairs("--rename", "OLD=NEW", "Change an event's name.")] = None
    counts: Annotated[
        _Pairs,
        _pairs(
            "--count", "EVENT[=COLUMN]", "Each row yields this event, as often as the column says."
        ),
    ] = None
    values: Annotated[
        _Pairs,
        _pairs(
            "--value", "EVENT=COLUMN", "Each row yields this event, with the column as its value."
        ),
    ] = None
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark.")] = None
    dates: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="The order of day, month and year.")
    ] = None
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=_known_encoding, help="If not UTF-8 or UTF-16."),
    ] = None
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")] = (
        None
    )
    keep_totals: Annotated[
        bool, typer.Option("--keep-totals", help="Count rows that look like totals.")
    ] = False

    @property
    def options(self) -> "Options":
        from stream_bayes.files.blocks import Options

        return Options(self.decimal, self.dates, self.sheet, self.keep_totals)

    def sources(self, config: "Config") -> "tuple[Source, Source]":
        """The one that is named, and the same with the flags."""
        named = _named_source(config, self.source)
        return named, _with_flags(
            named,
            map=self.maps,
            set=self.sets,
            rename=self.renames,
            count=self.counts,
            value=self.values,
        )


def _named_source(config: "Config", name: str | None) -> "Source":
    from stream_bayes.events.source import Source
    from stream_bayes.settings import suggest

    if name is not None and name not in config.sources:
        advice = suggest(name, config.sources) if config.sources else "Give it with --config."
        raise ConfigError(f'there is no source "{name}". {advice}')
    return Source() if name is None else config.sources[name]


def _with_flags(source: "Source", **flags: list[str] | None) -> "Source":
    """Each flag has the name of the key of a source that it adds to."""
    from stream_bayes.config import Config

    settings: dict[str, Any] = {}
    for key, given in flags.items():
        added: dict[str, object] = {}
        for pair in given or ():
            name, equals, value = pair.partition("=")
            name = name.strip().lower()
            if not equals and key != "count":
                raise ConfigError(f'--{key} is "{pair}"; it must be two parts joined by "=".')
            if name in added:
                raise ConfigError(f'--{key} names "{name}" twice.')
            added[name] = value if equals else True
        settings[key] = added
    overridden = settings["map"].keys() | settings["set"].keys()
    for key, held in source.model_dump(exclude_defaults=True).items():
        if key in ("map", "set"):
            held = {name: each for name, each in held.items() if name not in overridden}
        settings[key] = held | settings[key] if key in settings else held
    try:
        return Config.of({"sources": {"flags": settings}}, origin="").sources["flags"]
    except ConfigError as error:
        text = str(error).removeprefix(": sources.flags")
        raise ConfigError(
            text[2:] if text[0] == ":" else "--" + text[1:].replace(".", " ", 1)
        ) from None
