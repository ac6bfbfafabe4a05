"""Download the small models that the demo, the tests and the benchmarks use, unless they are there already."""

from huggingface_hub import snapshot_download, try_to_load_from_cache

MODELS = [
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
]
NEEDED = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]

if __name__ == "__main__":
    for name in MODELS:
        if not all(isinstance(try_to_load_from_cache(name, file), str) for file in NEEDED):
            snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.jinja", "model.safetensors"])
