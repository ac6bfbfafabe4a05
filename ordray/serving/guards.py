"""The checks that a request must pass before its body is parsed: the API key, and limits on size and load."""

import asyncio
import hashlib
import hmac

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 8 << 20
MOST_VALUES = 100_000
"""The most JSON values that one request body may have."""
MOST_TEXTS = 1024
"""The most items that one list of a request may have."""
MOST_REQUESTS = 16_384
MOST_HELD_BYTES = 128 << 20
"""One replica queues requests until it holds `MOST_REQUESTS`, or bodies of this size together."""
UPLOAD_SECONDS = 20

_UNGUARDED_PATHS = ("/health", "/docs", "/openapi.json")
_TOO_SLOW = f"The body took over {UPLOAD_SECONDS} s to arrive."
_TOO_LARGE = f"The body is over {MOST_BYTES:,} bytes. Send fewer or shorter texts."


def digest(key: str) -> str:
    """Return the SHA-256 of an API key. Only this hash leaves the process that was given the key."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


class Guards:
    """ASGI middleware that refuses a request with a wrong key, a body too large or too slow, or a full queue."""

    def __init__(self, app: ASGIApp, key_digest: str | None) -> None:
        self._app = app
        self._key_digest = key_digest
        self._open_requests = 0
        self._open_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Check the headers, read the whole body within the limits, and only then pass the request on to the app."""
        if scope["type"] != "http" or scope["path"] in _UNGUARDED_PATHS:
            return await self._app(scope, receive, send)
        request_bytes = 0
        unread: list[Message] = []

        async def counting_receive() -> Message:
            """Receive one message and count its bytes. Raise a 503 if the replica now holds too much."""
            nonlocal request_bytes
            message = await receive()
            size = len(message.get("body", b""))
            request_bytes += size
            self._open_bytes += size
            if self._open_requests > MOST_REQUESTS or self._open_bytes > MOST_HELD_BYTES:
                raise HTTPException(503, "The queue is full. Try again, or raise serve.replicas.", {"Retry-After": "1"})
            return message

        async def replay() -> Message:
            """Give the app the body that was already read, then pass on later messages such as a disconnect."""
            if unread:
                return unread.pop()
            return await receive()

        self._open_requests += 1
        try:
            self._check_headers(Headers(scope=scope))
            unread.append(await _whole_body(counting_receive))
            await self._app(scope, replay, send)
        except HTTPException as refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await response(scope, receive, send)
        finally:
            self._open_requests -= 1
            self._open_bytes -= request_bytes

    def _check_headers(self, headers: Headers) -> None:
        """Raise a 401 for a wrong API key, or a 413 if the declared body is too large."""
        key = headers.get("authorization", "").partition(" ")[2]
        if self._key_digest and not hmac.compare_digest(digest(key), self._key_digest):
            raise HTTPException(401, "Send the key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            raise HTTPException(413, _TOO_LARGE)


async def _whole_body(receive: Receive) -> Message:
    """Read the whole body into one message. Raise a 413 for too many bytes or JSON values."""
    body = bytearray()
    has_more = True
    while has_more:
        message = await receive()
        body += message.get("body", b"")
        has_more = message.get("more_body", False)
        if len(body) > MOST_BYTES:
            raise HTTPException(413, _TOO_LARGE)
    if _count_json_values(bytes(body)) > MOST_VALUES:
        raise HTTPException(413, f"The body has over {MOST_VALUES:,} JSON values. Send fewer in a request.")
    return {"type": "http.request", "body": bytes(body)}


def _count_json_values(body: bytes) -> int:
    """Estimate the number of values without parsing them, from the commas and opening brackets outside strings."""
    without_escapes = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = without_escapes.split(b'"', maxsplit=4 * MOST_VALUES)  # a key and its value have four quotes
    outside_strings = b"".join(pieces[::2])
    return sum(outside_strings.count(mark) for mark in (b",", b"[", b"{"))


class AtTheSocket:
    """Middleware for Ray Serve's proxy. It ends a stalled upload, which a busy replica cannot tell from a queued one.

    It also turns the proxy's own 404, which is plain text and comes before ordray's routes have reached it, into a 503.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request on, but answer 408 if its body does not arrive in time.

        Ray Serve's proxy answers 404 while the app is not ready yet. That becomes a 503.
        """
        deadline: float | None = asyncio.get_running_loop().time() + UPLOAD_SECONDS
        has_stalled = False

        async def receive_in_time() -> Message:
            nonlocal deadline, has_stalled
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                has_stalled = True
                response = JSONResponse({"detail": _TOO_SLOW}, status_code=408, headers={"Connection": "close"})
                await response(scope, receive, send)
                return {"type": "http.disconnect"}
            if not message.get("more_body"):
                deadline = None  # the body has arrived, and the answer may take any time
            return message

        async def send_unless_stalled(message: Message) -> None:
            if has_stalled:  # the 408 was the answer
                return
            if message.get("status") == 404 and "json" not in Headers(scope=message).get("content-type", ""):
                message = {**message, "status": 503}  # it is the proxy's, since ordray's own 404 is JSON
            await send(message)

        if scope["type"] == "http":
            await self._app(scope, receive_in_time, send_unless_stalled)
        else:
            await self._app(scope, receive, send_unless_stalled)


def proxy_middleware() -> list[Middleware]:
    return [Middleware(AtTheSocket)]
