"""An OpenAI-compatible server as the judge. The `openai` package retries a 429 or a 5xx as the server asks."""

import contextlib
import math
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

import openai

from ordray.cache.verdicts import VerdictCache
from ordray.config.schema import Judge
from ordray.errors import RunError, UserError, redact
from ordray.judging.questions import Form, Question
from ordray.judging.replies import Reply
from ordray.judging.tally import PROBABILITIES, answers_to
from ordray.logs import Meter

_RETRIES = 6
_MAX_IN_A_ROW = 25
"""The number of questions in a row that may fail, or get no logprobs, before the client stops trying."""
_MAX_FAILURES_AT_FIRST = 5
"""The lower limit on failures in a row that applies until the server has answered once."""
_TOP_LOGPROBS = 20
_FEWER_TOP_LOGPROBS = 5
"""Most servers give 20 tokens' logprobs, and some only 5."""
_SMALLEST_CONTEXT = 256
_ROUGH_TOKEN = re.compile(r"[\u3040-\u9fff]{1,2}|[!-/:-@\[-`{-~]+|[^\s!-/:-@\[-`{-~\u3040-\u9fff]+")
"""Text that makes about one token: one or two CJK characters, a run of punctuation, or a word."""


class _Stopped(BaseException):
    """The signal that ends a worker thread. It is no `Exception`, which `openai` would take for a lost connection."""


class _QuestionCut(Exception):
    """The error for a question that the server truncated before it answered."""


class JudgeClient:
    """A client that puts questions to the judge's server from several threads, and caches the replies."""

    def __init__(self, settings: Judge, cache: VerdictCache) -> None:
        self._settings = settings
        self._form = Form.of(settings)
        self._cache = cache
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._url = redact(str(settings.url))
        self._lock = threading.Lock()
        self._has_answered = False
        self._is_stopped = False
        self._top_logprobs = _TOP_LOGPROBS
        self._with_probabilities = 0
        """The number of questions for which the server gave logprobs."""
        self._without_probabilities = 0
        self._failed_in_a_row = 0
        self._done = 0
        self._error: Exception | None = None
        self.requests = 0
        """The number of HTTP requests sent, retries included."""
        self.failures: Counter[str] = Counter()
        """The number of failed questions, by reason."""
        hooks: dict[str, Any] = {"request": [self._count_request], "response": [_expose_hidden_error]}
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=self._key or "none",
            max_retries=_RETRIES,
            timeout=settings.timeout,
            http_client=openai.DefaultHttpxClient(event_hooks=hooks),
        )

    def ask(self, questions: Iterator[Question], count: int) -> None:
        """Ask the `count` questions, and cache each reply as it arrives. Use one thread until the first answer."""

        def start_thread() -> threading.Thread:
            thread = threading.Thread(target=self._work, args=(questions,), daemon=True)
            thread.start()
            return thread

        with Meter("Questions judged", count) as meter:
            try:
                threads = [start_thread()]
                while True:
                    working = [thread for thread in threads if thread.is_alive()]
                    if not working:
                        break
                    if self._has_answered and len(threads) < self._settings.concurrency:
                        threads.append(start_thread())
                    else:
                        working[0].join(0.05)
                        meter.update(self._done)
            finally:  # after Ctrl-C, the threads that wait for a reply do not keep the process alive
                self._is_stopped = True
        self._client.close()
        if self._error:
            raise self._error

    def _work(self, questions: Iterator[Question]) -> None:
        """Run one thread: take questions from the common iterator and ask them, until none is left or the job stops."""
        try:
            while not self._is_stopped:
                with self._lock:
                    question = next(questions, None)
                if question is None:
                    return
                try:
                    self._ask_uncached(question)
                    self._failed_in_a_row = 0
                except (openai.OpenAIError, _QuestionCut) as error:
                    self._note_failure(error)
                self._done += 1
        except _Stopped:  # from the hook on requests: the job has stopped, or has reached `judge.max_requests`
            pass
        except Exception as error:  # the other threads still cache the replies in flight, which are paid for
            if self._error is None:
                self._error = error
            self._is_stopped = True

    def _ask_uncached(self, question: Question) -> None:
        """Request and cache what the question lacks: verdict probabilities, then samples if those are unusable."""
        lacking = answers_to(question, self._form, self._settings, self._cache).lacking
        if lacking == [PROBABILITIES]:
            reply = self._with_logprobs(question.text)
            if reply is not None:
                self._cache.add({question.key(): reply.to_json()})
                if self._form.mean_level(reply) is not None:
                    return
            lacking = list(range(self._settings.samples))
        for sample in lacking:
            reply = self._reply(question.sampled_text)
            self._cache.add({question.key(sample): reply.to_json()})

    def _with_logprobs(self, text: str) -> Reply | None:
        """Return a one-token reply with its top logprobs, or None if the server refuses or ignores that option.

        After 25 questions without logprobs and none with them, return None without asking.
        """
        if self._without_probabilities >= _MAX_IN_A_ROW and not self._with_probabilities:
            return None
        reply = self._one_token_reply(text)
        if reply is None or not reply.first_token:
            self._without_probabilities += 1
            return None
        self._with_probabilities += 1
        return reply

    def _one_token_reply(self, text: str) -> Reply | None:
        """Ask for a one-token reply with its top logprobs. Return None if the server refuses such a request.

        If its error names `top_logprobs`, ask again for fewer, and remember the number that worked.
        """
        to_try = [self._top_logprobs]
        if _FEWER_TOP_LOGPROBS not in to_try:
            to_try.append(_FEWER_TOP_LOGPROBS)
        for top_logprobs in to_try:
            try:
                reply = self._reply(text, logprobs=True, top_logprobs=top_logprobs, max_tokens=1, temperature=1)
            except openai.APIStatusError as error:
                may_be_due_to_the_options = _is_refusal(error) or error.status_code >= 500
                if not may_be_due_to_the_options:
                    raise
                if "top_logprobs" not in error.response.text:
                    return None
            else:
                self._top_logprobs = top_logprobs
                return reply
        return None

    def _reply(self, text: str, **options: Any) -> Reply:
        """Send `text` as one user message and return the reply. Raise _QuestionCut if the server truncated it."""
        response = self._client.chat.completions.with_raw_response.create(
            model=str(self._settings.model), messages=[{"role": "user", "content": text}], **options
        )
        body = response.http_response.json()
        self._has_answered = True
        usage = body.get("usage") or {}
        prompt_tokens = usage.get("prompt_tokens")
        if isinstance(prompt_tokens, int) and _was_truncated(prompt_tokens, text):
            raise _QuestionCut(
                f"the server read only {prompt_tokens:,} tokens of a longer question. Raise its context length; "
                "for Ollama, set OLLAMA_CONTEXT_LENGTH"
            )
        return Reply.of_completion(body)

    def _note_failure(self, error: Exception) -> None:
        """Count a failed question, and raise the error that ends the job if the fault is not the question's."""
        self.failures[self._reason(error)] += 1
        self._failed_in_a_row += 1
        is_unreached = isinstance(error, openai.APIConnectionError) and not self._has_answered
        if is_unreached or isinstance(error, openai.AuthenticationError | openai.NotFoundError):
            raise self._fatal(error) from None

        limit = _MAX_IN_A_ROW if self._has_answered else _MAX_FAILURES_AT_FIRST
        if self._failed_in_a_row < limit:
            return
        self._failed_in_a_row = 0
        may_be_the_questions_fault = _is_refusal(error) or isinstance(error, _QuestionCut)
        if not may_be_the_questions_fault:
            raise self._fatal(error) from None
        try:  # if the server answers a short, harmless question, the failed ones were too long or were moderated
            self._reply(self._form.question("Name a bird.", "A wren.", "A cod.").text)
        except openai.OpenAIError as refusal:
            raise self._fatal(refusal) from None

    def _fatal(self, error: Exception) -> Exception:
        """Return the error that ends the job: UserError for a wrong key, model or URL, and RunError otherwise."""
        reason = self._reason(error)
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            return UserError(f"{self._url} refuses the key ({reason}). Check OPENAI_API_KEY.")
        if isinstance(error, openai.NotFoundError):
            return UserError(
                f"{self._url} does not know this model or route ({reason}). Check judge.model and judge.url."
            )
        return RunError(f"{self._url} keeps failing ({reason}). The same command goes on from the cache.")

    def _reason(self, error: Exception) -> str:
        """Return a short description of the error, with the API key and other secrets redacted."""
        if isinstance(error, openai.APITimeoutError):
            reason = f"no answer in {self._settings.timeout:g} s; if the model is slow, raise judge.timeout"
        elif isinstance(error, openai.APIStatusError):
            reason = f"status {error.status_code}: {error.body}"
        else:
            reason = str(error)
        reason = reason.replace(self._key or "\0", "REDACTED")  # an empty key would match everywhere
        return redact(reason)[:400]

    def _count_request(self, request: object) -> None:
        """Count an outgoing HTTP request, or raise _Stopped if the job has stopped or reached `judge.max_requests`."""
        with self._lock:
            if self._is_stopped or self.requests == self._settings.max_requests:
                raise _Stopped
            self.requests += 1


def _was_truncated(tokens: int, text: str) -> bool:
    """Return whether `tokens`, the server's count of prompt tokens, is too low for it to have read all of `text`.

    A count near a power of two gets a stricter test, since context lengths are usually powers of two.
    """
    if tokens < _SMALLEST_CONTEXT:
        return False
    nearest_power_of_two = 2 ** round(math.log2(tokens))
    if abs(tokens - nearest_power_of_two) <= 8:
        return tokens < 0.8 * len(_ROUGH_TOKEN.findall(text))
    return tokens < len(text.split())


def _is_refusal(error: Exception) -> bool:
    """Return whether the error may be due to this request alone. Routers use 402 and 404 for options too."""
    return isinstance(error, openai.APIStatusError) and error.status_code in (400, 402, 403, 404, 413, 422)


def _expose_hidden_error(response: Any) -> None:
    """Give a 200 response that holds no answer an error status, so that `openai` retries or raises it as usual."""
    if response.status_code != 200:
        return
    response.read()
    try:
        Reply.of_completion(response.json())
    except ValueError:
        response.status_code = _status_in_body(response)


def _status_in_body(response: Any) -> int:
    """Return the error status that a response's body gives, as routers write it, or else 502 (bad gateway)."""
    with contextlib.suppress(ValueError, TypeError, LookupError):
        code = int(response.json()["error"]["code"])
        if 400 <= code < 600:
            return code
    return 502
