"""Stand-ins for providers' chat APIs: from a request's body to a status and a reply.

Each follows its provider's documentation, source or error bodies that its users have published. None of the services
was called.
"""

from stand_in import choice, completion


def error(message, **more):
    return {"error": {"message": message, "type": "invalid_request_error", **more}}


def thinking(field, content):
    """A local server with a reasoning model, whose log-probabilities are those of the reasoning's first token."""

    def answer(body):
        if body.get("max_tokens") == 1:
            return 200, choice(content, {"A": 0.8, "Okay": 0.2}, "length", **{field: "A"})
        return 200, completion(body, **{field: "A first look suggests\nA\nor\nB"})

    return answer


def openai(body):
    return 200, completion(body)


def openai_reasoning(body):
    if body.get("logprobs"):
        return 403, error("You are not allowed to request logprobs from this model", param=None, code=None)
    if "max_tokens" in body:
        return 400, error("Unsupported parameter: 'max_tokens' is not supported with this model.", param="max_tokens")
    return 200, completion(body)


def azure(body):
    if body.get("top_logprobs", 0) > 5:
        return 400, error("Invalid value for 'top_logprobs': must be less than or equal to 5.")
    return 200, completion(body) | {"prompt_filter_results": [{"prompt_index": 0, "content_filter_results": {}}]}


def gemini(body):
    if "logprobs" in body:
        message = 'Invalid JSON payload received. Unknown name "logprobs": Cannot find field.'
        return 400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]
    return 200, completion(body)


def anthropic(body):
    """It ignores the request for log-probabilities."""
    return 200, choice("A", finish_reason="length") if body.get("max_tokens") == 1 else completion(body)


def openrouter(body):
    """An upstream provider's error comes inside a 200."""
    if body.get("max_tokens", 16) < 16:
        raw = "Invalid 'max_output_tokens': Expected a value >= 16, but got 1 instead."
        return 200, {"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}}
    return 200, completion(body)


def vllm_without_a_reasoning_parser(body):
    """The template ends the prompt in `<think>`, so the reply has only the closing tag."""
    if body.get("logprobs"):
        return 200, choice("Okay", {"Okay": 0.99, "A": 1e-7}, "length")
    return 200, choice(f"Okay.\nA\nB\n</think>\n\n{completion(body)['choices'][0]['message']['content']}")


WITH_PROBABILITIES = {"OpenAI": openai, "Azure": azure, "vLLM": openai}
SAMPLED = {
    "OpenAI, reasoning": openai_reasoning,
    "Gemini": gemini,
    "Anthropic": anthropic,
    "OpenRouter": openrouter,
    "vLLM, reasoning": thinking("reasoning", None),
    "vLLM, no parser": vllm_without_a_reasoning_parser,
    "SGLang": thinking("reasoning_content", ""),
    "Ollama": thinking("reasoning", ""),
}
