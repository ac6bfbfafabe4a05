"""The model card of an export."""

import yaml

from ordray.config import Config, non_default
from ordray.config.keys import is_free_text
from ordray.evaluation.results import HeldOut, RunMetrics
from ordray.models.files.source import ModelSource
from ordray.models.files.stored import Metadata
from ordray.reporting.words.numbers import METRIC_NAMES, format_metric
from ordray.reporting.words.run import against_text
from ordray.reporting.words.run_warnings import model_warnings

_TRAINING_KEY_PREFIXES = ("seed", "data.", "oracle.", "labels.", "model.", "loss.", "train.")
_ON_LONGER_ANSWERS = {
    "reward": "ordray scores a longer answer in pieces, and gives it the lowest piece's score.",
    "dpo": "ordray refuses to score a longer answer.",
}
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
    "causal": f"""{_CLASSIFIER}{_CHAT}\
inputs = tokenizer.apply_chat_template(chat, return_dict=True, return_tensors="pt")
score = model(**inputs).logits.item()""",
    "encoder": f"""{_CLASSIFIER}tokenizer = AutoTokenizer.from_pretrained("PATH")
score = model(**tokenizer("Prompt", "Response A", return_tensors="pt")).logits.item()""",
    "pooled": """from sentence_transformers import SentenceTransformer

score = SentenceTransformer("PATH").encode([("Prompt", "Response A")]).item()""",
    "policy": f"""from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained("PATH")
{_CHAT}options = dict(add_generation_prompt=True, return_dict=True, return_tensors="pt")
prompt = tokenizer.apply_chat_template(chat[:1], **options)
answer = tokenizer.decode(model.generate(**prompt, max_new_tokens=32)[0, prompt["input_ids"].shape[1] :])""",
}


def usage(metadata: Metadata, causal: bool) -> str:
    """Return Markdown that shows how to use the exported model, with ordray and without it."""
    if metadata["kind"] == "dpo":
        kind = "policy"
    elif "pooling" in metadata:
        kind = "pooled"
    elif causal:
        kind = "causal"
    else:
        kind = "encoder"
    return f"{_USE}\n\nWithout ordray:\n\n```python\n{_WITHOUT_ORDRAY[kind]}\n```"


def model_card(config: Config, metrics: RunMetrics, metadata: Metadata, source: ModelSource) -> str:
    """Return an export's model card: its labels, usage, test results and settings. It names no rater and no path."""
    held_out = metrics.held_out
    kind = "DPO policy" if config.model.kind == "dpo" else "Reward model"
    paragraphs = [
        _front_matter(config, metadata, source),
        f"# {kind} trained with ordray",
        *(f"**Do not rely on this model.** {warning}" for warning in model_warnings(held_out)),
        _training_text(metrics, metadata, source.longest),
        usage(metadata, source.causal),
        f"## Results on {held_out.test.pairs:,} test pairs, against: {against_text(metrics)}",
        _results_table(held_out),
        "## Settings that differ from the defaults",
        "Those that hold names or paths are left out; the run's config.yaml has them.",
        f"```yaml\n{yaml.safe_dump(_public_settings(config), sort_keys=False)}```",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _public_settings(config: Config) -> dict[str, object]:
    """Return the training settings that differ from the defaults and are numbers, or choices among ordray's words."""
    return {
        key: value
        for key, value in non_default(config).items()
        if key.startswith(_TRAINING_KEY_PREFIXES) and not is_free_text(key)
    }


def _front_matter(config: Config, metadata: Metadata, source: ModelSource) -> str:
    """Return the YAML block that the hub reads."""
    header = {
        "library_name": "sentence-transformers" if "pooling" in metadata else "transformers",
        "tags": ["ordray", "dpo" if config.model.kind == "dpo" else "reward-model"],
    }
    if source.on_hub:
        header["base_model"] = source.location
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---"


def _training_text(metrics: RunMetrics, metadata: Metadata, longest: int) -> str:
    training = metrics.training
    labels = f"Trained on {training.pairs:,} pairs with labels from: {training.source}"
    if training.model_raters or "oracle" in training.source:
        labels += ", some or all of which are model-labelled"
    sentences = [f"{labels}."]
    if metadata.get("edit_sources"):
        sentences.append("Some pairs are edits, labelled by rules.")
    sentences += [
        f"It was trained on texts of up to {metadata['max_length']:,} tokens, and reads {longest:,} at once.",
        _ON_LONGER_ANSWERS[metadata["kind"]],
        f"Multiply a difference of two scores by {metrics.held_out.calibration:.4g} before taking its sigmoid.",
    ]
    return " ".join(sentences)


def _results_table(held_out: HeldOut) -> str:
    """Return a Markdown table of the test metrics of the model and the baselines."""
    lines = [f"| | {' | '.join(METRIC_NAMES.values())} |", "|---" * (len(METRIC_NAMES) + 1) + "|"]
    for name, quality in ({"this model": held_out.test} | held_out.baselines).items():
        cells = [format_metric(quality.value(metric)) for metric in METRIC_NAMES]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)
