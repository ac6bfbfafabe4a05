"""Download the five public data sets that the docs quote, unless they are there already.

ukpconvarg1  Habernal and Gurevych, ACL 2016; CC BY 4.0
llmfao       Dmitry Ustalov, with answers from llmonitor.com; CC BY 4.0
hh-harmless  Bai et al. 2022; MIT; holds offensive text
llmbar       Zeng et al., ICLR 2024; MIT
rte          Snow et al. 2008, as published by Bob Carpenter; MIT
"""

import argparse
import gzip
import hashlib
import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq

UKP = "UKPLab/acl2016-convincing-arguments/ca9d24e"
LLMFAO = "dustalov/llmfao/9e224e9"
HH = "anthropics/hh-rlhf/354e5c3cb8960630860dd5774a6ac2a58313bf4d"
LLMBAR = "princeton-nlp/LLMBar/900616bff90b6c6c8e1681f7d079250637c55992"
RTE = "bob-carpenter/crowdsource-computo/36efc81"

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


# What writes each set, and the `digest` of the copy on which the docs' results were measured.
SETS: dict[str, tuple[Callable[[Path], None], str]] = {
    "ukpconvarg1": (ukpconvarg1, "458c363fb0c8011c"),
    "llmfao": (llmfao, "786be295f9d452fb"),
    "hh-harmless": (hh_harmless, "14d765196c9f18d8"),
    "llmbar": (llmbar, "76aa8736e5f08918"),
    "rte": (rte, "e286c644524cb6e7"),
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
