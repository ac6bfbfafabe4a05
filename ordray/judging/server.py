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
from ordray.judging.answers import answers_to
from ordray.judging.questions import Form, Question
from ordray.judging.replies import Reply
from ordray.meter import Meter

_RETRIES = 6
_IN_A_ROW = 25
_FAILURES_AT_FIRST = 5
_SMALLEST_CONTEXT = 256
_ABOUT_A_TOKEN = re.compile(r"[\u3040-\u9fff]{1,2}|[!-/:-@\[-`{-~]+|[^\s!-/:-@\[-`{-~\u3040-\u9fff]+")


class _Stopped(BaseException):
    """Ends a thread's work. It is no `Exception`, which the client would take for a lost connection."""


class _QuestionCut(Exception):
    """The server answered a part of the question."""


class Server:
    def __init__(self, settings: Judge, cache: VerdictCache) -> None:
        self._settings, self._form, self._cache = settings, Form.of(settings), cache
        self._key, self._url = os.environ.get("OPENAI_API_KEY", "").strip(), redact(str(settings.url))
        self._lock, self._has_answered, self._is_stopped = threading.Lock(), False, False
        self._top_logprobs = 20
        self._with_probabilities = self._without_probabilities = self._failed_in_a_row = self._done = 0
        self._error: Exception | None = None
        self.requests = 0
        """Sent, retries included."""
        self.failures: Counter[str] = Counter()
        hooks: dict[str, Any] = {"request": [self._count], "response": [_expose_hidden_error]}
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=self._key or "none",
            max_retries=_RETRIES,
            timeout=settings.timeout,
            http_client=openai.DefaultHttpxClient(event_hooks=hooks),
        )

    def ask(self, questions: Iterator[Question], count: int) -> None:
        """Cache the replies as they come. One question is asked at a time until the server has answered."""
        threads: list[threading.Thread] = []
        with Meter("Questions judged", count) as meter:
            try:
                while not threads or (working := [thread for thread in threads if thread.is_alive()]):
                    if len(threads) < (self._settings.concurrency if self._has_answered else 1):
                        threads.append(threading.Thread(target=self._work, args=(questions,), daemon=True))
                        threads[-1].start()
                    else:
                        working[0].join(0.05)
                        meter.update(self._done)
            finally:  # after Ctrl-C, the threads that wait for a reply do not keep the process alive
                self._is_stopped = True
        self._client.close()
        if self._error:
            raise self._error

    def _work(self, questions: Iterator[Question]) -> None:
        try:
            while not self._is_stopped:
                with self._lock:
                    question = next(questions, None)
                if question is None:
                    return
                try:
                    self._settle(question)
                    self._failed_in_a_row = 0
                except (openai.OpenAIError, _QuestionCut) as error:
                    self._note_failure(error)
                self._done += 1
        except _Stopped:
            pass
        except Exception as error:  # the other threads still cache the replies in flight, which are paid for
            self._error, self._is_stopped = self._error or error, True

    def _settle(self, question: Question) -> None:
        """Ask for the probabilities, and then for samples if those are of no use."""
        lacking = answers_to(question, self._form, self._settings, self._cache).lacking
        if lacking == [None]:
            if reply := self._with_logprobs(question.text):
                self._cache.add({question.key(): reply.to_json()})
            lacking = [] if reply and self._form.mean_level(reply) is not None else [*range(self._settings.samples)]
        for sample in lacking:
            self._cache.add({question.key(sample): self._reply(question.sampled_text).to_json()})

    def _with_logprobs(self, text: str) -> Reply | None:
        """None if the server refuses or ignores them. After 25 such questions and no other, it is asked no more."""
        if self._without_probabilities >= _IN_A_ROW and not self._with_probabilities:
            return None
        reply = None
        for top in dict.fromkeys((self._top_logprobs, 5)):  # most servers give 20, and some only 5
            try:
                reply = self._reply(text, logprobs=True, top_logprobs=top, max_tokens=1, temperature=1)
                self._top_logprobs = top
                break
            except openai.APIStatusError as error:
                if not (_is_refusal(error) or error.status_code >= 500):
                    raise
                if "top_logprobs" not in error.response.text:
                    break
        is_given = bool(reply and reply.first_token)
        self._with_probabilities += is_given
        self._without_probabilities += not is_given
        return reply if is_given else None

    def _reply(self, text: str, **options: Any) -> Reply:
        body = self._client.chat.completions.with_raw_response.create(
            model=str(self._settings.model), messages=[{"role": "user", "content": text}], **options
        ).http_response.json()
        self._has_answered = True
        if isinstance(read := (body.get("usage") or {}).get("prompt_tokens"), int) and _is_too_few(read, text):
            raise _QuestionCut(
                f"the server read only {read:,} tokens of a longer question. Raise its context length; "
                "for Ollama, set OLLAMA_CONTEXT_LENGTH"
            )
        return Reply.of_completion(body)

    def _note_failure(self, error: Exception) -> None:
        """Count a question's failure, and end the job if the fault is not the question's."""
        self.failures[self._reason(error)] += 1
        self._failed_in_a_row += 1
        is_unreached = isinstance(error, openai.APIConnectionError) and not self._has_answered
        if is_unreached or isinstance(error, openai.AuthenticationError | openai.NotFoundError):
            raise self._fatal(error) from None
        if self._failed_in_a_row >= (_IN_A_ROW if self._has_answered else _FAILURES_AT_FIRST):
            self._failed_in_a_row = 0
            if not (_is_refusal(error) or isinstance(error, _QuestionCut)):
                raise self._fatal(error) from None
            try:  # if it takes a short and harmless question, the others were too long or were moderated
                self._reply(self._form.question("Name a bird.", "A wren.", "A cod.").text)
            except openai.OpenAIError as refusal:
                raise self._fatal(refusal) from None

    def _fatal(self, error: Exception) -> Exception:
        reason = self._reason(error)
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            return UserError(f"{self._url} refuses the key ({reason}). Check OPENAI_API_KEY.")
        if isinstance(error, openai.NotFoundError):
            return UserError(
                f"{self._url} does not know this model or route ({reason}). Check judge.model and judge.url."
            )
        return RunError(f"{self._url} keeps failing ({reason}). The same command goes on from the cache.")

    def _reason(self, error: Exception) -> str:
        reason = f"status {error.status_code}: {error.body}" if isinstance(error, openai.APIStatusError) else str(error)
        if isinstance(error, openai.APITimeoutError):
            reason = f"no answer in {self._settings.timeout:g} s; if the model is slow, raise judge.timeout"
        return redact(reason.replace(self._key or "\0", "REDACTED"))[:400]

    def _count(self, request: object) -> None:
        with self._lock:
            if self._is_stopped or self.requests == self._settings.max_requests:
                raise _Stopped
            self.requests += 1


def _is_too_few(tokens: int, text: str) -> bool:
    """Whether the text must have more tokens. A count near a power of two is suspect sooner, as contexts are such."""
    is_suspect = tokens >= _SMALLEST_CONTEXT and abs(tokens - 2 ** round(math.log2(tokens))) <= 8
    return _SMALLEST_CONTEXT <= tokens < (0.8 * len(_ABOUT_A_TOKEN.findall(text)) if is_suspect else len(text.split()))


def _is_refusal(error: Exception) -> bool:
    """Whether the server turned down what this request holds, so that another may fare better."""
    return isinstance(error, openai.APIStatusError) and error.status_code in (400, 402, 403, 404, 413, 422)


def _expose_hidden_error(response: Any) -> None:
    """Give a 200 that holds no answer an error's status, so that the client retries or raises it like any other."""
    if response.status_code == 200:
        response.read()
        try:
            Reply.of_completion(response.json())
        except ValueError:
            response.status_code = 502
            with contextlib.suppress(ValueError, TypeError, LookupError):
                if 400 <= (code := int(response.json()["error"]["code"])) < 600:
                    response.status_code = code
