"""The status page: the files of this folder, served as they are."""

from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
HEADERS = {
    # Trusted Types make the browser refuse `innerHTML` and its kin, so users' text stays text.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def add_to(app: web.Application) -> None:
    for file in resources.files(__package__).iterdir():
        if content_type := _TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/page/{file.name}"
            app.router.add_get(path, _serving(file.read_bytes(), content_type))
    app.on_response_prepare.append(_protect)


def _serving(body: bytes, content_type: str) -> Handler:
    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return serve


async def _protect(_: web.Request, response: web.StreamResponse) -> None:
    """Adds the security headers to every response, since errors and JSON hold users' text too."""
    response.headers.update(HEADERS)
