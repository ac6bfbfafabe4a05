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

# Text that would be cut anyway is not tokenised: each text keeps the larger of these two allowances.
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
    """A flag for each conversation: true if it was longer than the model reads at once."""
    tokens: int
    """The token count of all the scored sequences together."""


def score_together(scorer: TextScorer, requests: list[list[Tokens]]) -> list[Scores]:
    """Score several requests' sequences in one batch, and return each request's scores or its RunError.

    If the batch fails, score the requests one by one, so that a bad request spoils no other.
    """
    try:
        scores = scorer.scores([tokens for request in requests for tokens in request])
    except RunError as error:
        if len(requests) == 1:
            return [error]
        return [score_together(scorer, [request])[0] for request in requests]
    request_ends = np.cumsum([len(request) for request in requests])
    return list(np.split(scores, request_ends[:-1]))


class _RequestScorer:
    """What every route does with a request: read its conversations, tokenise them, and score them in a batch."""

    def __init__(self, scorer: TextScorer, batched: Callable[[list[Tokens]], Awaitable[Scores]]) -> None:
        self._scorer = scorer
        self._batched = batched
        self._tokenizer_thread = ThreadPoolExecutor(1)  # so that a long text does not block the event loop

    async def __call__(self, body: Body, field: str) -> Scored:
        """Tokenise a request in a background thread and score it. An error about its content names `field`."""
        conversations, encoded = await asyncio.wrap_future(self._tokenizer_thread.submit(self._encode, body, field))
        sequences = [tokens for row in encoded for tokens in row.sides]
        scores: Scores = np.empty(0)
        if sequences:
            scores = await self._batched(sequences)
        if isinstance(scores, RunError):
            raise HTTPException(422, f"{field}: {scores}")
        token_count = sum(len(sequence.ids) for sequence in sequences)
        return Scored(conversations, scores, cut=[row.cut for row in encoded], tokens=token_count)

    def _encode(self, body: Body, field: str) -> tuple[list[Conversation], list[Tokenized]]:
        """Return the request's conversations and their tokens. A fault in one is a 422 that names `field`.

        What is far beyond the part that will be kept is clipped first, so that it cannot hold the tokenizer up.
        """
        reader = self._scorer.tokenizer
        if isinstance(body, ClassifyRequest):
            conversations = body.conversations(bos=reader.tokenizer.bos_token or "")
        else:
            conversations = body.conversations()
        share_of_request = _CHARACTERS_PER_REQUEST // max(1, len(conversations))
        model_can_read = _CHARACTERS_PER_TOKEN * reader.max_length
        max_chars = max(model_can_read, share_of_request)

        def encode(whole: Conversation) -> Tokenized:
            clipped = whole.with_prompt_end(max_chars)
            if not reader.in_pieces:
                clipped = clipped.with_response_starts(max_chars)
            try:
                (encoded,) = self._scorer.encode([clipped])
            except BadRow:
                if not isinstance(body, RewardRequest):
                    raise
                # This request is OpenRLHF's, which cannot go on without a reward. So a prompt that the chat template
                # refuses becomes one user turn.
                as_one_turn = clipped._replace(prompt=[turn("user", plain(clipped.prompt))])
                (encoded,) = self._scorer.encode([as_one_turn])
            return encoded._replace(cut=encoded.cut or clipped != whole)

        return conversations, map_rows(encode, {field: conversations}, max_seconds=math.inf)


def build(scorer: TextScorer, batched: Callable[[list[Tokens]], Awaitable[Scores]], key_digest: str | None) -> FastAPI:
    """Build the FastAPI app. `batched` scores one request's sequences in a batch with those of other requests.

    `key_digest` is the SHA-256 of the API key that requests must send, or None if they need no key.
    """
    app = FastAPI(title="ordray")
    app.add_middleware(guards.Guards, key_digest=key_digest)
    app.exception_handler(RequestValidationError)(_name_the_field)
    app.exception_handler(Exception)(_log_the_fault)
    name = scorer.model.source.name
    score_request = _RequestScorer(scorer, batched)

    @app.get("/health")
    async def health() -> Reply:
        """Report that the server is ready, with the model and the most tokens it reads at once. No key is needed."""
        return {"model": name, "state": "ready", "max_length": scorer.tokenizer.max_length}

    @app.post("/score")
    async def score(body: ScoreRequest) -> Reply:
        """Return the score of each response to its prompt, and in `cut` whether each was too long to read at once."""
        result = await score_request(body, field="prompts")
        return {"scores": result.scores.tolist(), "cut": result.cut}

    @app.post("/preference")
    async def preference(body: PreferenceRequest) -> Reply:
        """Return the calibrated share of people expected to prefer A in each pair, and `cut` as in /score."""
        result = await score_request(body, field="prompts")
        shares = scorer.preferences(result.conversations, result.scores, scorer.calibration)
        return {"preferences": shares.tolist(), "cut": result.cut}

    @app.post("/get_reward")
    async def get_reward(body: RewardRequest) -> Reply:
        """Return a reward for each query, in the format of OpenRLHF's remote reward model."""
        result = await score_request(body, field="query")
        rewards = result.scores.tolist()
        return {"rewards": rewards, "scores": rewards, "extra_logs": {"cut": list(map(float, result.cut))}}

    @app.post("/classify")
    async def classify(body: ClassifyRequest) -> Reply:
        """Score each conversation in the format of vLLM's `/classify`.

        `probs` holds the sigmoid of the score, or the score itself if `use_activation` is false.
        """
        result = await score_request(body, field="messages" if body.input is None else "input")
        return _classification(result, model=name, use_sigmoid=body.use_activation is not False)

    return app


def _classification(result: Scored, *, model: str, use_sigmoid: bool) -> Reply:
    """Return the scores as the reply of vLLM's `/classify`, for a model with one class."""
    values = expit(result.scores) if use_sigmoid else result.scores
    return {
        "id": f"classify-{uuid.uuid4().hex}",
        "object": "list",
        "created": int(time.time()),
        "model": model,
        "data": [
            {"index": index, "label": "LABEL_0", "probs": [value], "num_classes": 1, "cut": cut}
            for index, (value, cut) in enumerate(zip(values.tolist(), result.cut, strict=True))
        ],
        "usage": {"prompt_tokens": result.tokens, "total_tokens": result.tokens, "completion_tokens": 0},
    }


async def _name_the_field(request: Request, error: RequestValidationError) -> JSONResponse:
    """Answer an invalid body with a 422 that names its first fault, but not the input: that may be large or no JSON."""
    fault = error.errors()[0]
    field = ".".join(map(str, fault["loc"][:3]))
    return JSONResponse({"detail": f"{field}: {fault['msg']}."}, status_code=422)


async def _log_the_fault(request: Request, error: Exception) -> JSONResponse:
    log.error("%s failed", request.url.path, exc_info=error)
    detail = f"ordray failed with a {type(error).__name__}; see the server's log."
    return JSONResponse({"detail": detail}, status_code=500)
