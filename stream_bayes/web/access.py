"""Who may read and write, decided before a request reaches any route."""

from base64 import b64decode
from dataclasses import dataclass
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_bayes.errors import ConfigError

_SHORTEST_TOKEN = 16
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class Access:
    """With no token, only programs and pages on this machine may read and write."""

    read_token: str | None = None
    write_token: str | None = None
    origins: tuple[str, ...] = ()
    """Other sites whose pages may use the API."""

    def __post_init__(self) -> None:
        for token in filter(None, (self.read_token, self.write_token)):
            if len(token) < _SHORTEST_TOKEN or not token.isascii() or token.split() != [token]:
                raise ConfigError(
                    f"a token must be at least {_SHORTEST_TOKEN} ASCII characters, with no space."
                    " `openssl rand -hex 16` makes one."
                )
        if self.read_token and self.read_token == self.write_token:
            raise ConfigError("the tokens for reading and for writing must differ.")
        for origin in self.origins:
            scheme, _, place = origin.partition("://")
            if scheme not in ("http", "https") or not place or set(place) & set("/*"):
                raise ConfigError(f'the origin is "{origin}"; write it as https://example.com.')

    @property
    def has_tokens(self) -> bool:
        return bool(self.read_token or self.write_token)

    def refusal(self, method: str, headers: Headers) -> tuple[int, str] | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # A browser sets this itself, and so it holds behind a proxy that rewrites the host.
        site = headers.get("sec-fetch-site")
        foreign = (
            site not in ("same-origin", "none")
            if site
            else origin and origin.partition("://")[2] != host
        )
        if foreign and origin not in self.origins:
            return 403, "pages of other sites may not use this server. See --allow-origin."
        if not self.has_tokens:
            # Another site's name can be made to point here, and a proxy can bring anyone.
            direct = _names_loopback(host) and not {"forwarded", "x-forwarded-for"} & set(headers)
            return None if direct else (403, "with no token set, only localhost is served.")
        job, token = (
            ("reading", self.read_token)
            if method in ("GET", "HEAD")
            else ("writing", self.write_token)
        )
        if not token:
            return 403, f"this server has no token for {job}, so nobody may."
        return (
            None
            if compare_digest(_presented(headers), token.encode())
            else (401, f"this needs the token for {job}.")
        )


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "") and "@" not in host
    except ValueError:
        return False


def _presented(headers: Headers) -> bytes:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    try:
        # Many providers' webhooks can send only a user name and password.
        return (
            b64decode(given).partition(b":")[2]
            if scheme.lower() == "basic"
            else given.strip().encode()
        )
    except ValueError:
        return b""


class Guard:
    """Only the page's own files, the schema and the health check are open, as they hold no data."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        path, app = scope["path"], self._app
        is_open = path in ("/", "/healthz", "/openapi.json") or path.startswith("/static/")
        if not is_open and (refusal := self._access.refusal(scope["method"], Headers(scope=scope))):
            status, detail = refusal
            app = JSONResponse(
                {"detail": detail},
                status,
                {"WWW-Authenticate": "Bearer"} if status == 401 else None,
            )
        return await app(scope, receive, with_headers)
