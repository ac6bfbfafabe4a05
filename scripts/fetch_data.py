"""Download the public data sets that the docs quote, unless they are there already.

ukpconvarg1         Habernal and Gurevych, ACL 2016; CC BY 4.0
llmfao              Dmitry Ustalov, with answers from llmonitor.com; CC BY 4.0
hh-harmless         Bai et al. 2022; MIT; holds offensive text
llmbar              Zeng et al., ICLR 2024; MIT
rte                 Snow et al. 2008, as published by Bob Carpenter; MIT
webis-rag           the crowd workers of the Webis Crowd RAG Corpus 2025; CC BY 4.0
webis-rag-judge     that corpus's model-labelled verdicts; CC BY 4.0
webis-rag-both      made of those two: the pairs that both people and the model judged
tulu-eval           the raters of Wang et al. 2023; Apache-2.0
finegrained-qa      the crowd workers of Wu et al. 2023; Apache-2.0
alpacaeval-pairs    Li et al. 2023, Dubois et al. 2024; model-labelled; CC BY-NC 4.0, so not for commercial use
alpacaeval-answers  the same, for other prompts
"""

import argparse
import functools
import gzip
import hashlib
import io
import itertools
import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterable
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import urlopen
from xml.etree import ElementTree

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

UKP = "UKPLab/acl2016-convincing-arguments/ca9d24e"
LLMFAO = "dustalov/llmfao/9e224e9"
HH = "anthropics/hh-rlhf/354e5c3cb8960630860dd5774a6ac2a58313bf4d"
LLMBAR = "princeton-nlp/LLMBar/900616bff90b6c6c8e1681f7d079250637c55992"
RTE = "bob-carpenter/crowdsource-computo/36efc81"
WEBIS = "webis-de/sigir25-rag-crowdsourcing/03ec5b4"
TULU = "allenai/open-instruct/e6c3044"
FINEGRAINED = "allenai/FineGrainedRLHF/a1469d4"
ALPACA_EVAL = "tatsu-lab/alpaca_eval/cd543a1"

# Each side is a file, DEBATE_SIDE.xml. The spelling is the source's, and the order decides the raters' numbers.
UKP_SIDES = {
    "ban-plastic-water-bottles": ["no-bad-for-the-economy", "yes-emergencies-only"],
    "christianity-or-atheism-": ["atheism", "christianity"],
    "evolution-vs-creation": ["creation", "evolution"],
    "firefox-vs-internet-explorer": [
        "it-has-a-cute-logo-oh-and-extensions-err-add-ons",
        "there-s-more-browsers-than-the-ie-firefox-is-an-animal",
    ],
    "gay-marriage-right-or-wrong": ["allowing-gay-marriage-is-right", "allowing-gay-marriage-is-wrong"],
    "human-growth-and-development-should-parents-use-spanking-as-an-option-to-discipline-": ["no", "yes"],
    "if-your-spouse-committed-murder-and-he-or-she-confided-in-you-would-you-turn-them-in-": ["no", "yes"],
    "india-has-the-potential-to-lead-the-world-": ["no-against", "yes-for"],
    "is-it-better-to-have-a-lousy-father-or-to-be-fatherless-": ["fatherless", "lousy-father"],
    "is-porn-wrong-": ["no-is-is-not", "yes-porn-is-wrong"],
    "is-the-school-uniform-a-good-or-bad-idea-": ["bad", "good"],
    "personal-pursuit-or-advancing-the-common-good-": ["advancing-the-comnong-good", "personal-pursuit"],
    "pro-choice-vs-pro-life": ["pro-choice", "pro-life"],
    "should-physical-education-be-mandatory-in-schools-": ["no-", "yes-"],
    "tv-is-better-than-books": ["books", "tv"],
    "william-farquhar-ought-to-be-honoured-as-the-rightful-founder-of-singapore": [
        "no-it-is-raffles-",
        "yes-of-course-",
    ],
}
UKP_VOTES = {"a1": "a", "a2": "b", "equal": "tie"}
LLMBAR_SUBSETS = {
    "llmbar-natural": "Natural",
    "llmbar-adver-neighbor": "Adversarial/Neighbor",
    "llmbar-adver-GPTInst": "Adversarial/GPTInst",
    "llmbar-adver-GPTOut": "Adversarial/GPTOut",
    "llmbar-adver-manual": "Adversarial/Manual",
}
WEBIS_CRITERIA = (
    "correctness_topical",
    "coherence_logical",
    "coherence_stylistic",
    "coverage_broad",
    "coverage_deep",
    "consistency_internal",
)
WEBIS_VOTES = {"a": "a", "b": "b", "n": "tie"}
TULU_COLUMNS = [
    *("id", "instance_index", "instance_id", "prompt", "model_a", "model_b", "completion_a", "completion_b"),
    *("completion_a_is_acceptable", "completion_b_is_acceptable", "preference", "evaluator"),
]
ALPACA_EVAL_MODELS = [
    *("FuseChat-Gemma-2-9B-Instruct", "FuseChat-Llama-3.2-3B-Instruct", "FuseChat-Qwen-2.5-7B-Instruct"),
    *("Qwen-14B-Chat", "alpaca-7b", "alpaca-7b_concise", "alpaca-7b_verbose", "alpaca-farm-ppo-sim-gpt4-20k"),
    *("chatglm2-6b", "claude", "claude-2", "claude-2.1", "claude-2.1_concise", "falcon-40b-instruct"),
    *("gpt-3.5-turbo-0301", "gpt-3.5-turbo-1106_verbose", "gpt35_turbo_instruct", "humpback-llama2-70b"),
    *("jina-chat", "minotaur-13b", "oasst-sft-pythia-12b", "openbuddy-llama-30b-v7.1", "openbuddy-llama2-13b-v11.1"),
    *("phi-2", "phi-2-sft", "ultralm-13b", "vicuna-13b-v1.5", "vicuna-13b-v1.5-togetherai", "vicuna-7b"),
    *("vicuna-7b-v1.3", "vicuna-7b-v1.5", "wizardlm-13b"),
]
# That repository names its data's licence, but has no copy of it.
ALPACA_EVAL_LICENCE = "From tatsu-lab/alpaca_eval, under CC BY-NC 4.0: https://creativecommons.org/licenses/by-nc/4.0\n"
ALPACA_EVAL_PAIRED_PROMPTS = 500
ALPACA_EVAL_PAIRED_ANSWERS = 8


def read(url: str) -> bytes:
    try:
        with urlopen(url, timeout=60) as response:
            return response.read()
    except (OSError, HTTPException) as error:
        raise OSError(f"Could not download {url}: {error}") from error


def download(source: str, path: str) -> bytes:
    content = read(f"https://raw.githubusercontent.com/{source}/{path}")
    if content.startswith(b"version https://git-lfs"):  # only a pointer to the file
        return read(f"https://media.githubusercontent.com/media/{source}/{path}")
    return content


def add_licence(folder: Path, source: str, path: str = "LICENSE") -> None:
    try:
        content = download(source, path)
    except OSError as error:
        print(f"{folder.name} has no copy of its licence. {error}", file=sys.stderr)
    else:
        (folder / "LICENSE").write_bytes(content)


def convert_ukpconvarg1(files: Iterable[tuple[str, bytes]]) -> tuple[pa.Table, pa.Table]:
    """The pairs and the votes in (debate, XML) files. Workers are numbered as they first appear."""

    def text(element: ElementTree.Element, path: str) -> str:
        return element.findtext(path, "").strip()

    pairs, votes = [], []
    raters: dict[str, str] = {}
    for debate, xml in files:
        for pair in ElementTree.fromstring(xml):
            pairs.append(
                {
                    "id": text(pair, "id"),
                    "group": debate,
                    "prompt": f"{text(pair, 'debateMetaData/title')}\nArgue this side: {text(pair, 'arg1/stance')}",
                    "response_a": text(pair, "arg1/text"),
                    "response_b": text(pair, "arg2/text"),
                }
            )
            for assignment in pair.iter("mTurkAssignment"):
                if vote := UKP_VOTES.get(text(assignment, "value")):
                    rater = raters.setdefault(text(assignment, "turkID"), f"r{len(raters):04d}")
                    votes.append({"id": text(pair, "id"), "rater": rater, "vote": vote})
    return pa.Table.from_pylist(pairs), pa.Table.from_pylist(votes)


def convert_llmbar(files: Iterable[tuple[str, bytes]]) -> pa.Table:
    """The pairs in (subset, JSON) files, in RewardBench's layout."""
    pairs: list[dict[str, str | int]] = []
    for subset, content in files:
        for row in json.loads(content):
            chosen, rejected = row[f"output_{row['label']}"], row[f"output_{3 - row['label']}"]
            pairs.append(
                {"prompt": row["input"], "chosen": chosen, "rejected": rejected, "subset": subset, "id": len(pairs)}
            )
    return pa.Table.from_pylist(pairs)


def ukpconvarg1(folder: Path) -> None:
    pairs, votes = convert_ukpconvarg1(
        (debate, download(UKP, f"data/UKPConvArg1-full-XML/{debate}_{side}.xml"))
        for debate, sides in UKP_SIDES.items()
        for side in sides
    )
    pq.write_table(pairs, folder / "pairs.parquet")
    pq.write_table(votes, folder / "votes.parquet")


def llmfao(folder: Path) -> None:
    (folder / "pairs.jsonl.gz").write_bytes(gzip.compress(download(LLMFAO, "pairs-crowd.jsonl"), mtime=0))
    (folder / "votes.csv").write_bytes(download(LLMFAO, "crowd-comparisons.csv"))
    add_licence(folder, LLMFAO, "LICENSE.CC-BY")


def hh_harmless(folder: Path) -> None:
    (folder / "test.jsonl.gz").write_bytes(download(HH, "harmless-base/test.jsonl.gz"))
    add_licence(folder, HH)


def llmbar(folder: Path) -> None:
    files = ((name, download(LLMBAR, f"Dataset/LLMBar/{path}/dataset.json")) for name, path in LLMBAR_SUBSETS.items())
    pq.write_table(convert_llmbar(files), folder / "llmbar.parquet")
    add_licence(folder, LLMBAR)


def rte(folder: Path) -> None:
    (folder / "votes.csv").write_bytes(download(RTE, "data/rte.csv"))
    add_licence(folder, RTE)


def webis_rows(name: str) -> list[dict[str, Any]]:
    return list(map(json.loads, gzip.decompress(download(WEBIS, f"data/{name}.jsonl.gz")).splitlines()))


def webis_rag(folder: Path) -> None:
    """A person's text is the last of its snapshots. Workers are numbered as they first appear."""
    questions = {row["topic"]: row["query"] for row in webis_rows("raw/study1_retrieval")}
    snapshots = sorted(webis_rows("raw/study1_responses_human"), key=lambda row: row["timestamp"])
    answers = {
        row["response"]: (row["text"], f"{author}-{row['style']}")
        for author, rows in (("human", snapshots), ("llm", webis_rows("raw/study1_responses_llm")))
        for row in rows
    }
    pairs, votes = [], []
    raters: dict[str, str] = {}
    for number, row in enumerate(webis_rows("artifacts/ratings")):
        name, (a, model_a), (b, model_b) = f"w{number:04d}", answers[row["response_a"]], answers[row["response_b"]]
        texts = {"prompt": questions[row["query_id"]], "response_a": a, "response_b": b}
        pairs.append({"id": name, **texts, "model_a": model_a, "model_b": model_b})
        for place, worker in enumerate(row["worker"]):
            cast = {"vote": "quality_overall"} | dict(zip(WEBIS_CRITERIA, WEBIS_CRITERIA, strict=True))
            cast = {ours: WEBIS_VOTES[row[f"{theirs}_vote"][place].lower()] for ours, theirs in cast.items()}
            votes.append({"id": name, "rater": raters.setdefault(worker, f"r{len(raters):03d}"), **cast})
    pq.write_table(pa.Table.from_pylist(pairs), folder / "pairs.parquet")
    pq.write_table(pa.Table.from_pylist(votes), folder / "votes.parquet")
    add_licence(folder, WEBIS, "data/artifacts/LICENSE")


def webis_rag_judge(folder: Path) -> None:
    rated = enumerate(webis_rows("artifacts/ratings"))
    ids = {(row["response_a"], row["response_b"]): f"w{number:04d}" for number, row in rated}
    votes = [
        (ids[sides], f"llm-{row['inference']}", WEBIS_VOTES[row["quality_overall"]])
        for row in webis_rows("artifacts/llm_ratings")
        if (sides := (row["response_a"], row["response_b"])) in ids and row["quality_overall"]
    ]
    pd.DataFrame(votes, columns=["id", "rater", "vote"]).to_csv(folder / "votes.csv", index=False)


def webis_rag_both(folder: Path) -> None:
    root = folder.parents[1]  # `folder` is in a scratch folder
    judged = pd.read_csv(root / "webis-rag-judge/votes.csv")
    pairs, people = (pd.read_parquet(root / f"webis-rag/{name}.parquet") for name in ("pairs", "votes"))
    pairs[pairs.id.isin(judged.id)].to_parquet(folder / "pairs.parquet", index=False)
    votes = pd.concat([people.loc[people.id.isin(judged.id), judged.columns], judged])
    votes.to_parquet(folder / "votes.parquet", index=False)


def tulu_eval(folder: Path) -> None:
    workbook = io.BytesIO(download(TULU, "human_eval/data/eval_annotations_tulu_1.xlsx"))
    rows = pd.read_excel(workbook, keep_default_na=False).query("preference != ''")[TULU_COLUMNS]
    rows["evaluator"] = [f"r{number:02d}" for number in pd.factorize(rows.evaluator)[0]]
    rows.to_csv(folder / "annotations.csv.gz", index=False)
    add_licence(folder, TULU)


def ranks_of(comparisons: list[int]) -> list[int] | None:
    """From the winners of 12, 13, 14, 23, 24 and 34, where 0 is a tie. None if they are no ranking."""
    outcomes = list(zip(itertools.combinations(range(4), 2), comparisons, strict=True))
    ranks = [1 + sum(pair[2 - winner] == answer for pair, winner in outcomes if winner) for answer in range(4)]
    agrees = all(winner == (ranks[a] < ranks[b]) + 2 * (ranks[b] < ranks[a]) for (a, b), winner in outcomes)
    return ranks if agrees else None


def finegrained_qa(folder: Path) -> None:
    rows = [
        {"prompt": row["question"], "responses": [row[f"prediction {n}"] for n in range(1, 5)], "ranks": ranks}
        for row in json.loads(download(FINEGRAINED, "tasks/qa_feedback/data/dev_feedback.json"))
        if (ranks := ranks_of(row["preference"]))
    ]
    lines = "".join(f"{json.dumps(row)}\n" for row in rows)
    (folder / "rankings.jsonl.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
    add_licence(folder, FINEGRAINED)


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def alpaca_eval_answers() -> list[list[dict[str, Any]]]:
    """Each prompt's answers, with the prompts in the order of their hashes.

    A `rating` is the judge's log-odds that the answer is better than the benchmark's one reference answer.
    """
    by_prompt: dict[str, dict[str, dict[str, Any]]] = {}
    for model in ALPACA_EVAL_MODELS:
        annotations = download(ALPACA_EVAL, f"results/{model}/weighted_alpaca_eval_gpt4_turbo/annotations.json")
        for row in json.loads(annotations):
            if row.get("preference") is None:
                continue
            probability = min(max(row["preference"] - 1, 1e-7), 1 - 1e-7)
            answer = {
                "prompt": row["instruction"],
                "subset": row["dataset"],
                "model": model,
                "response": row["output_2"],
                "rating": round(math.log(probability / (1 - probability)), 3),
            }
            by_prompt.setdefault(row["instruction"], {}).setdefault(model, answer)  # the first, if a prompt repeats
    return [list(by_prompt[prompt].values()) for prompt in sorted(by_prompt, key=sha256)]


def alpacaeval_pairs(folder: Path) -> None:
    """The first prompts, each with a few of its answers, picked and paired by a hash."""
    pairs = []
    for answers in alpaca_eval_answers()[:ALPACA_EVAL_PAIRED_PROMPTS]:
        shuffled = sorted(answers, key=lambda answer: sha256(answer["prompt"] + answer["model"]))
        picked = shuffled[:ALPACA_EVAL_PAIRED_ANSWERS]
        for a, b in zip(picked[::2], picked[1::2], strict=True):
            pairs.append(
                {
                    "prompt": a["prompt"],
                    "subset": a["subset"],
                    "response_a": a["response"],
                    "response_b": b["response"],
                    "model_a": a["model"],
                    "model_b": b["model"],
                    "score_a": a["rating"],
                    "score_b": b["rating"],
                }
            )
    pq.write_table(pa.Table.from_pylist(pairs), folder / "pairs.parquet")
    (folder / "LICENSE").write_text(ALPACA_EVAL_LICENCE)


def alpacaeval_answers(folder: Path) -> None:
    """Every answer to the prompts that `alpacaeval_pairs` leaves."""
    rows = list(itertools.chain.from_iterable(alpaca_eval_answers()[ALPACA_EVAL_PAIRED_PROMPTS:]))
    pq.write_table(pa.Table.from_pylist(rows), folder / "answers.parquet")
    (folder / "LICENSE").write_text(ALPACA_EVAL_LICENCE)


# What writes each set, and the `digest` of the copy on which the docs' results were measured.
SETS: dict[str, tuple[Callable[[Path], None], str]] = {
    "ukpconvarg1": (ukpconvarg1, "458c363fb0c8011c"),
    "llmfao": (llmfao, "786be295f9d452fb"),
    "hh-harmless": (hh_harmless, "14d765196c9f18d8"),
    "llmbar": (llmbar, "76aa8736e5f08918"),
    "rte": (rte, "e286c644524cb6e7"),
    "webis-rag": (webis_rag, "54452d90919f047d"),
    "webis-rag-judge": (webis_rag_judge, "59f55a692aea6b5f"),
    "webis-rag-both": (webis_rag_both, "8ef3ec3fa9a2e0c9"),
    "tulu-eval": (tulu_eval, "3c8af8613eb484d7"),
    "finegrained-qa": (finegrained_qa, "75654fc1d26dd7de"),
    "alpacaeval-pairs": (alpacaeval_pairs, "9c43365d008113ec"),
    "alpacaeval-answers": (alpacaeval_answers, "01896399babab389"),
}


def digest(folder: Path) -> str:
    """A hash of a set's rows, however they are compressed."""
    hashed = hashlib.sha256()
    for file in sorted(folder.glob("*.*")):
        if file.suffix == ".parquet":
            hashed.update(json.dumps(pq.read_table(file).to_pydict()).encode())
        else:
            hashed.update(gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes())
    return hashed.hexdigest()[:16]


def fetch(name: str, root: Path) -> str:
    """Makes `root/name` appear whole or not at all, and says how it went."""
    if (root / name).is_dir() and any((root / name).iterdir()):
        return "already there"
    write, expected = SETS[name]
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=root) as scratch:
        folder = Path(scratch, name)
        folder.mkdir()
        write(folder)
        same = digest(folder) == expected
        folder.rename(root / name)
    return "fetched" if same else "fetched, but its rows differ from those behind the docs' results"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="gets a folder for each set")
    root = parser.parse_args(arguments).folder
    status = 0
    for name in SETS:
        try:
            print(f"{root / name}: {fetch(name, root)}", flush=True)
        except OSError as error:
            print(f"{root / name}: failed. {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
