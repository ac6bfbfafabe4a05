"""Choosing the answers to edit, and pairing each with its edits."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ordray import hashing
from ordray.cache.corpus import Corpus, Shard, store_texts
from ordray.checking.edits import EDITS, Answer, Wordings
from ordray.errors import UserError
from ordray.pairs.types import TEXTS, Pairs, Turns


def one_pair_per_prompt(pairs: Pairs, allowed: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Return the sorted indices of one pair for each of at most `most` prompts, drawn from the mask `allowed`."""
    rows = np.flatnonzero(allowed)
    rows = rows[hashing.uniform(pairs.content[rows], seed, "check pair").argsort()]
    prompts, first = np.unique(pairs.prompt_key[rows], return_index=True)
    return np.sort(rows[first][hashing.uniform(prompts, seed, "check prompt").argsort()[:most]])


def edited_corpus(corpus: Corpus, rows: np.ndarray, wordings: Wordings, seed: int, cache: str) -> Corpus:
    """Return pairs of one answer from each of `rows` (A) and an edit of it (B), with the edit's name as the subset.

    Only the text of the answer's last turn is edited. An answer without one, such as a bare tool call, is passed over.
    """
    originals: list[tuple[int, Turns, Turns]] = []
    for row, pair in zip(rows, corpus.turns(rows), strict=True):
        sides = (pair["response_a"], pair["response_b"])
        if answers := [turns for turns in sides if turns and turns[-1]["content"].strip()]:
            originals.append((row, pair["prompt"], min(answers, key=lambda turns: hashing.digest(turns, seed))))
    if not originals:
        raise UserError("None of the responses has a text to edit. See `ordray inspect`.")
    # Neighbours in a file may share a subject, and a swapped answer should be on another.
    originals_by_hash = sorted(originals, key=lambda original: hashing.digest(original[1], seed))
    others = {row: originals_by_hash[index - 1][2] for index, (row, *_) in enumerate(originals_by_hash)}

    texts, made_from, names = [], [], []
    for row, prompt, response in originals:
        question = next((turn["content"] for turn in reversed(prompt) if turn["role"] == "user"), "")
        answer = Answer(response[-1]["content"], question, others[row][-1]["content"] if question else "")
        answer = answer._replace(other="") if answer.other == answer.text else answer
        for name, edit in EDITS.items():
            options = getattr(edit, wordings)
            text = options[hashing.key_of(hashing.digest(prompt, name, seed)) % len(options)](answer)
            if text is not None:
                edited = [*response[:-1], response[-1] | {"content": text}]
                texts.append({"id": f"{row}/{name}", "prompt": prompt, "response_a": response, "response_b": edited})
                made_from.append(row)
                names.append(name)
    shard = Shard(store_texts(pa.Table.from_pylist(texts, TEXTS), cache), np.ones(len(texts), bool))
    pairs = replace(corpus.pairs, given=None, votes=None).take(np.array(made_from))
    return Corpus(replace(pairs, subset=np.array(names, object)), (shard,))
