"""The server's routes: ordray's own, and those compatible with OpenRLHF and vLLM."""

import asyncio
import math
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from scipy.special import expit
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from ordray.data.messages import turn
from ordray.data.tokens.tokenizer import Tokenized, Tokens
from ordray.data.turns import plain
from ordray.errors import BadRow, RunError
from ordray.logs import log
from ordray.models.text_scorer import Conversation, TextScorer
from ordray.serving import guards
from ordray.serving.requests import ClassifyRequest, PreferenceRequest, RewardRequest, ScoreRequest, map_rows

# Text that the model could not read anyway is not tokenised: each text keeps the larger of these two allowances.
_CHARACTERS_PER_TOKEN = 12
_CHARACTERS_PER_REQUEST = 1 << 17
"""The allowance of characters that is divided among a request's conversations."""

Reply = dict[str, Any]
Scores = np.ndarray | RunError
Body = ScoreRequest | PreferenceRequest | RewardRequest | ClassifyRequest


class Scored(NamedTuple):
    conversations: list[Conversation]
    scores: np.ndarray
    """The score of every response of every conversation, in order."""
    cut: list[bool]
    """A flag for each conversation: true if it was truncated."""
    tokens: int
    """The token count of all the scored sequences together."""


def score_together(scorer: TextScorer, requests: list[list[Tokens]]) -> list[Scores]:
    """Score several requests' sequences in one batch, and return each request's scores or its RunError.

    If the batch fails, score the requests one by one, so that a bad request spoils no other.
    """
    try:
        scores = scorer.scores([tokens for request in requests for tokens in request])
    except RunError as error:
        return [error] if len(requests) == 1 else [score_together(scorer, [request])[0] for request in requests]
    return list(np.split(scores, np.cumsum(list(map(len, requests)))[:-1]))


class _RequestScorer:
    def __init__(self, scorer: TextScorer, batched: Callable[[list[Tokens]], Awaitable[Scores]]) -> None:
        self._scorer, self._batched = scorer, batched
        self._tokenizer_thread = ThreadPoolExecutor(1)  # so that a long text does not block the event loop

    async def __call__(self, body: Body, field: str) -> Scored:
        """Tokenise a request in a background thread and score it. An error about its content names `field`."""
        conversations, encoded = await asyncio.wrap_future(self._tokenizer_thread.submit(self._encode, body, field))
        sequences = [tokens for row in encoded for tokens in row.sides]
        scores = await self._batched(sequences) if sequences else np.empty(0)
        if isinstance(scores, RunError):
            raise HTTPException(422, f"{field}: {scores}")
        return Scored(conversations, scores, [row.cut for row in encoded], sum(len(ids) for ids, _ in sequences))

    def _encode(self, body: Body, field: str) -> tuple[list[Conversation], list[Tokenized]]:
        """Return the request's conversations and their tokens. Overlong texts are clipped before tokenising."""
        conversations = body.conversations()
        allowance = _CHARACTERS_PER_REQUEST // max(1, len(conversations))
        max_chars = max(_CHARACTERS_PER_TOKEN * self._scorer.tokenizer.max_length, allowance)

        def encode(whole: Conversation) -> Tokenized:
            try:
                (encoded,) = self._scorer.encode([clipped := whole.clipped(max_chars)])
            except BadRow:
                if not isinstance(body, RewardRequest):
                    raise
                # OpenRLHF cannot go on without a reward, so a prompt that the template refuses becomes one user turn.
                (encoded,) = self._scorer.encode([clipped._replace(prompt=[turn("user", plain(clipped.prompt))])])
            return encoded._replace(cut=encoded.cut or clipped != whole)

        return conversations, map_rows(encode, math.inf, **{field: conversations})


def build(scorer: TextScorer, batched: Callable[[list[Tokens]], Awaitable[Scores]], key_digest: str | None) -> FastAPI:
    """Build the FastAPI app. `batched` scores one request's sequences in a batch with those of other requests.

    `key_digest` is the SHA-256 of the API key that requests must send, or None if they need no key.
    """
    app, name = FastAPI(title="ordray"), scorer.model.source.name
    score_request = _RequestScorer(scorer, batched)
    app.add_middleware(guards.Guards, key_digest=key_digest)

    @app.exception_handler(RequestValidationError)
    async def name_the_field(request: Request, error: RequestValidationError) -> JSONResponse:
        fault = error.errors()[0]  # without its input, which may be large or no valid JSON
        return JSONResponse({"detail": f"{'.'.join(map(str, fault['loc'][:3]))}: {fault['msg']}."}, 422)

    @app.exception_handler(Exception)
    async def log_the_fault(request: Request, error: Exception) -> JSONResponse:
        log.error("%s failed", request.url.path, exc_info=error)
        return JSONResponse({"detail": f"ordray failed with a {type(error).__name__}; see the server's log."}, 500)

    @app.get("/health")
    async def health() -> Reply:
        """Report that the server is ready, with the model's name and the most tokens it reads. No API key is needed."""
        return {"model": name, "state": "ready", "max_length": scorer.tokenizer.max_length}

    @app.post("/score")
    async def score(body: ScoreRequest) -> Reply:
        """Return the score of each response to its prompt, and in `cut` whether each was truncated."""
        result = await score_request(body, "prompts")
        return {"scores": result.scores.tolist(), "cut": result.cut}

    @app.post("/preference")
    async def preference(body: PreferenceRequest) -> Reply:
        """Return the calibrated share of people expected to prefer A in each pair, and whether it was truncated."""
        result = await score_request(body, "prompts")
        shares = scorer.preferences(result.conversations, result.scores, scorer.calibration)
        return {"preferences": shares.tolist(), "cut": result.cut}

    @app.post("/get_reward")
    async def get_reward(body: RewardRequest) -> Reply:
        """Return a reward for each query, in the format of OpenRLHF's remote reward model."""
        result = await score_request(body, "query")
        rewards = result.scores.tolist()
        return {"rewards": rewards, "scores": rewards, "extra_logs": {"cut": list(map(float, result.cut))}}

    @app.post("/classify")
    async def classify(body: ClassifyRequest) -> Reply:
        """Score each conversation in the format of vLLM's `/classify`.

        `probs` holds the sigmoid of the score, or the score itself if `use_activation` is false.
        """
        result = await score_request(body, "messages" if body.input is None else "input")
        values = result.scores if body.use_activation is False else expit(result.scores)
        return {
            "id": f"classify-{uuid.uuid4().hex}",
            "object": "list",
            "created": int(time.time()),
            "model": name,
            "data": [
                {"index": index, "label": "LABEL_0", "probs": [value], "num_classes": 1, "cut": cut}
                for index, (value, cut) in enumerate(zip(values.tolist(), result.cut, strict=True))
            ],
            "usage": {"prompt_tokens": result.tokens, "total_tokens": result.tokens, "completion_tokens": 0},
        }

    return app
