"""The routes: ordray's own, OpenRLHF's and vLLM's."""

import asyncio
import logging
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

from ordray.errors import RunError
from ordray.models.text_scorer import Conversation, TextScorer
from ordray.pairs.formats.source import BadRow
from ordray.pairs.messages import turn
from ordray.pairs.turns import plain
from ordray.serving import guards
from ordray.serving.requests import ClassifyRequest, PreferenceRequest, RewardRequest, ScoreRequest, each
from ordray.tokens.tokenizer import Tokenized, Tokens

log = logging.getLogger("ordray")

# Text that the model could not read anyway is not tokenised: a side keeps the larger of these two allowances.
_CHARACTERS_A_TOKEN = 12
_CHARACTERS = 1 << 17
"""Shared by a request's conversations."""

Reply = dict[str, Any]
Scores = np.ndarray | RunError
Body = ScoreRequest | PreferenceRequest | RewardRequest | ClassifyRequest


class Scored(NamedTuple):
    conversations: list[Conversation]
    scores: np.ndarray
    """Of all their responses, in order."""
    cut: list[bool]
    tokens: int


def score_together(scorer: TextScorer, requests: list[list[Tokens]]) -> list[Scores]:
    """In one batch; if that fails, one by one, so that a request spoils no other."""
    try:
        scores = scorer.scores([tokens for request in requests for tokens in request])
    except RunError as error:
        return [error] if len(requests) == 1 else [score_together(scorer, [request])[0] for request in requests]
    return list(np.split(scores, np.cumsum(list(map(len, requests)))[:-1]))


class _Queue:
    def __init__(self, scorer: TextScorer, batched: Callable[[list[Tokens]], Awaitable[Scores]]) -> None:
        self._scorer, self._batched = scorer, batched
        self._reader = ThreadPoolExecutor(1)  # so that a long text does not hold up the other requests' replies

    async def __call__(self, body: Body, field: str) -> Scored:
        """`field` is named if the chat template refuses a conversation."""
        conversations, encoded = await asyncio.wrap_future(self._reader.submit(self._encode, body, field))
        sequences = [tokens for row in encoded for tokens in row.sides]
        scores = await self._batched(sequences) if sequences else np.empty(0)
        if isinstance(scores, RunError):
            raise HTTPException(422, f"{field}: {scores}")
        return Scored(conversations, scores, [row.cut for row in encoded], sum(len(ids) for ids, _ in sequences))

    def _encode(self, body: Body, field: str) -> tuple[list[Conversation], list[Tokenized]]:
        conversations = body.conversations()
        most = max(_CHARACTERS_A_TOKEN * self._scorer.tokenizer.max_length, _CHARACTERS // max(1, len(conversations)))

        def encode(whole: Conversation) -> Tokenized:
            try:
                (encoded,) = self._scorer.encode([clipped := whole.clipped(most)])
            except BadRow:
                if not isinstance(body, RewardRequest):
                    raise
                # OpenRLHF cannot go on without a reward, so turns that the chat template refuses become one.
                (encoded,) = self._scorer.encode([clipped._replace(prompt=[turn("user", plain(clipped.prompt))])])
            return encoded._replace(cut=encoded.cut or clipped != whole)

        return conversations, each(encode, math.inf, **{field: conversations})


def build(scorer: TextScorer, batched: Callable[[list[Tokens]], Awaitable[Scores]], key_digest: str | None) -> FastAPI:
    """`batched` scores one request's sequences together with those of others."""
    app, scored, name = FastAPI(title="ordray"), _Queue(scorer, batched), scorer.model.source.name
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
        return {"model": name, "state": "ready", "max_length": scorer.tokenizer.max_length}

    @app.post("/score")
    async def score(body: ScoreRequest) -> Reply:
        """The score of each response to its prompt."""
        found = await scored(body, "prompts")
        return {"scores": found.scores.tolist(), "cut": found.cut}

    @app.post("/preference")
    async def preference(body: PreferenceRequest) -> Reply:
        """For each pair, the calibrated share of people expected to prefer A."""
        found = await scored(body, "prompts")
        shares = scorer.preferences(found.conversations, found.scores, scorer.calibration)
        return {"preferences": shares.tolist(), "cut": found.cut}

    @app.post("/get_reward")
    async def get_reward(body: RewardRequest) -> Reply:
        """For OpenRLHF."""
        found = await scored(body, "query")
        rewards = found.scores.tolist()
        return {"rewards": rewards, "scores": rewards, "extra_logs": {"cut": list(map(float, found.cut))}}

    @app.post("/classify")
    async def classify(body: ClassifyRequest) -> Reply:
        """As vLLM serves a reward model."""
        found = await scored(body, "messages" if body.input is None else "input")
        values = found.scores if body.use_activation is False else expit(found.scores)
        return {
            "id": f"classify-{uuid.uuid4().hex}",
            "object": "list",
            "created": int(time.time()),
            "model": name,
            "data": [
                {"index": index, "label": "LABEL_0", "probs": [value], "num_classes": 1, "cut": cut}
                for index, (value, cut) in enumerate(zip(values.tolist(), found.cut, strict=True))
            ],
            "usage": {"prompt_tokens": found.tokens, "total_tokens": found.tokens, "completion_tokens": 0},
        }

    return app
