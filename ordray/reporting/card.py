"""The model card of an export."""

import yaml

from ordray.config import Config, non_default
from ordray.errors import redact
from ordray.evaluation.decision import model_warnings
from ordray.evaluation.results import RunMetrics
from ordray.metrics.quality import METRICS, format_metric
from ordray.models.files.hub import name_and_revision
from ordray.models.files.source import ModelSource
from ordray.models.files.stored import Metadata

_SECTIONS = ("seed", "data.", "oracle.", "labels.", "model.", "loss.", "train.")
_USE = """```python
from ordray import load_reward_model

model = load_reward_model("PATH")
model.preference(["Prompt"], ["Response A"], ["Response B"])  # the share of people expected to prefer A
```"""
_CHAT = """tokenizer = AutoTokenizer.from_pretrained("PATH")
chat = [{"role": "user", "content": "Prompt"}, {"role": "assistant", "content": "Response A"}]
"""
_CLASSIFIER = """from transformers import AutoModelForSequenceClassification, AutoTokenizer

model = AutoModelForSequenceClassification.from_pretrained("PATH")
"""
_WITHOUT_ORDRAY = {
    "causal": f"""{_CLASSIFIER}{_CHAT}inputs = tokenizer.apply_chat_template(chat, return_tensors="pt")
score = model(**inputs).logits.item()""",
    "encoder": f"""{_CLASSIFIER}tokenizer = AutoTokenizer.from_pretrained("PATH")
score = model(**tokenizer("Prompt", "Response A", return_tensors="pt")).logits.item()""",
    "pooled": """from sentence_transformers import SentenceTransformer

score = SentenceTransformer("PATH").encode([("Prompt", "Response A")]).item()""",
    "policy": f"""from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained("PATH")
{_CHAT}prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_tensors="pt")
answer = tokenizer.decode(model.generate(**prompt, max_new_tokens=32)[0, prompt["input_ids"].shape[1] :])""",
}


def usage(metadata: Metadata, causal: bool) -> str:
    """Return Markdown that shows how to use the exported model, with ordray and without it."""
    if metadata["kind"] == "dpo":
        kind = "policy"
    elif "pooling" in metadata:
        kind = "pooled"
    else:
        kind = "causal" if causal else "encoder"
    return f"{_USE}\n\nWithout ordray:\n\n```python\n{_WITHOUT_ORDRAY[kind]}\n```"


def model_card(config: Config, metrics: RunMetrics, metadata: Metadata, source: ModelSource) -> str:
    """Return an export's model card: its labels, usage, test results and non-default settings, without secrets."""
    is_policy, pooled = config.model.kind == "dpo", "pooling" in metadata
    header: dict[str, object] = {"library_name": "sentence-transformers" if pooled else "transformers"}
    header["tags"] = ["ordray", "dpo" if is_policy else "reward-model"]
    if source.on_hub:
        header["base_model"] = name_and_revision(config.model.name)[0]
    judges = ", ".join(metrics["training"].get("model_raters", ()))
    by_models = f", of which those by {judges} are model-labelled" if judges else ""
    by_models += ". Some pairs are edits, labelled by rules" if metadata.get("edit_sources") else ""
    results = {"this model": metrics["test"]} | metrics["baselines"]
    settings = {key: value for key, value in non_default(config).items() if key.startswith(_SECTIONS)}
    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {'DPO policy' if is_policy else 'Reward model'} trained with ordray",
        *(f"**Do not rely on this model.** {warning}" for warning in model_warnings(metrics)),
        f"Trained on {metrics['training']['pairs']:,} pairs "
        f"with labels from: {metrics['training']['source']}{by_models}. "
        f"It read at most {metadata['max_length']} tokens in training. "
        f"Multiply a difference of two scores by {metrics['calibration']:.4g} before taking its sigmoid.",
        usage(metadata, source.causal),
        f"## Results on {metrics['test']['pairs']:,} test pairs, against: {metrics['against']}"
        + (", model-labelled" if metrics.get("model_labelled") else ""),
        "\n".join(
            [f"| | {' | '.join(metric.title for metric in METRICS.values())} |", "|---" * (len(METRICS) + 1) + "|"]
            + [
                f"| {name} | {' | '.join(format_metric(row[metric]) for metric in METRICS)} |"
                for name, row in results.items()
            ]
        ),
        "## Settings that differ from the defaults",
        f"```yaml\n{yaml.safe_dump(settings, sort_keys=False)}```",
    ]
    return redact("\n\n".join(parts) + "\n")
