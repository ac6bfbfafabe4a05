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
        self._app, self._key_digest = app, key_digest
        self._open_requests = self._open_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _UNGUARDED_PATHS:
            return await self._app(scope, receive, send)
        size, unread = 0, list[Message]()

        async def counting_receive() -> Message:
            """Receive one message and count its bytes. Raise a 503 if the replica now holds too much."""
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._open_bytes += len(message.get("body", b""))
            if self._open_requests > MOST_REQUESTS or self._open_bytes > MOST_HELD_BYTES:
                raise HTTPException(503, "The queue is full. Try again, or raise serve.replicas.", {"Retry-After": "1"})
            return message

        async def replay() -> Message:
            """Give the app the body that was already read, then pass on later messages such as a disconnect."""
            return unread.pop() if unread else await receive()

        self._open_requests += 1
        try:
            self._check_headers(Headers(scope=scope))
            unread.append(await _whole_body(counting_receive))
            await self._app(scope, replay, send)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(scope, receive, send)
        finally:
            self._open_requests -= 1
            self._open_bytes -= size

    def _check_headers(self, headers: Headers) -> None:
        """Raise a 401 for a wrong API key, or a 413 if the declared body is too large."""
        key = headers.get("authorization", "").partition(" ")[2]
        if self._key_digest and not hmac.compare_digest(digest(key), self._key_digest):
            raise HTTPException(401, "Send the key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            raise HTTPException(413, _TOO_LARGE)


async def _whole_body(receive: Receive) -> Message:
    """Read the whole body into one message. Raise a 413 for too many bytes or JSON values."""
    body, has_more = bytearray(), True
    while has_more:
        message = await receive()
        body += message.get("body", b"")
        has_more = message.get("more_body", False)
        if len(body) > MOST_BYTES:
            raise HTTPException(413, _TOO_LARGE)
    outside_strings = b"".join(bytes(body).replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MOST_VALUES)[::2])
    if sum(map(outside_strings.count, (b",", b"[", b"{"))) > MOST_VALUES:
        raise HTTPException(413, f"The body has over {MOST_VALUES:,} JSON values. Send fewer in a request.")
    return {"type": "http.request", "body": bytes(body)}


class AtTheSocket:
    """Middleware for Ray Serve's proxy. It ends a stalled upload, which a busy replica cannot tell from a queued one.

    It also turns the proxy's own 404, which is plain text and comes before ordray's routes have reached it, into a 503.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        deadline: float | None = asyncio.get_running_loop().time() + UPLOAD_SECONDS
        has_stalled = False

        async def receive_in_time() -> Message:
            nonlocal deadline, has_stalled
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                has_stalled = True
                await JSONResponse({"detail": _TOO_SLOW}, 408, {"Connection": "close"})(scope, receive, send)
                return {"type": "http.disconnect"}
            deadline = deadline if message.get("more_body") else None
            return message

        async def send_unless_stalled(message: Message) -> None:
            is_early = message.get("status") == 404 and "json" not in Headers(scope=message).get("content-type", "")
            if not has_stalled:
                await send({**message, "status": 503} if is_early else message)

        await self._app(scope, receive_in_time if scope["type"] == "http" else receive, send_unless_stalled)


def proxy_middleware() -> list[Middleware]:
    return [Middleware(AtTheSocket)]
