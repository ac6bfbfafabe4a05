"""A reward function for verl, which asks `ordray serve`.

It needs only the standard library, so that this file can be copied to where ordray is not installed.
Call the copy `ordray_reward.py`: under the name `verl.py` it would hide the package `verl`.
"""

import json
import os
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any

_RETRY_WAITS = (1, 2, 4, 8, 15, 30, 60)
_TIMEOUT_SECONDS = 330


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: object,
    extra_info: Mapping[str, Any] | None = None,
    url: str = "http://127.0.0.1:8000",
    prompt_key: str = "prompt",
    **_: object,
) -> float:
    """Return the score that the server at `url` gives the response `solution_str`, retrying while it is unavailable.

    `extra_info[prompt_key]` is the prompt, as a text or as messages. The API key comes from ORDRAY_API_KEY.
    """
    prompt = (extra_info or {}).get(prompt_key)
    if prompt is None:
        raise ValueError(f"extra_info has no {prompt_key}. Put the prompt there, or set reward_kwargs.prompt_key.")
    if not isinstance(prompt, str):
        prompt = list(prompt)  # messages may come as a NumPy array, which JSON cannot hold

    body = {"prompts": [prompt], "responses": [solution_str]}
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('ORDRAY_API_KEY', '')}"}
    request = urllib.request.Request(f"{url.rstrip('/')}/score", json.dumps(body).encode(), headers)
    for wait in _RETRY_WAITS:
        try:
            return _request_score(request)
        except OSError:
            time.sleep(wait)
    return _request_score(request)


def _request_score(request: urllib.request.Request) -> float:
    """Send the request and return its score. Raise OSError if a retry may succeed, and ValueError if it cannot."""
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as reply:
            return float(json.load(reply)["scores"][0])
    except urllib.error.HTTPError as error:
        if error.code >= 500 or error.code in (404, 408):  # a server that is starting may not know its routes yet
            raise
        raise ValueError(f"{request.full_url} refuses the request: {error.read().decode()}") from None
