"""Small folders of results, like those that the commands write."""

import yaml

from ordray import storage
from ordray.outputs.details import write_csv

METRICS = ("accuracy", "cross_entropy", "calibrated_cross_entropy", "brier", "ece")
BASELINES = ("coin flip", "longer wins", "shorter wins")


def judged(value, accuracy=0.75):
    return {"pairs": 1200} | dict.fromkeys(METRICS, value) | {"accuracy": accuracy}


def curve(*points):
    return [{"step": step, "train_loss": value} | judged(value) for step, value in points]


def evaluation(**changes):
    return {
        "counts": {"read": 2400, "used": 2393, "no_label": 7},
        "against": "votes",
        "calibration": 1.25,
        "test": judged(0.5432),
        "baselines": {name: judged(0.6931, 0.5) for name in BASELINES},
        "subsets": {},
        "sets": {},
    } | changes


def training(**changes):
    labels = {"source": "votes", "ties": 0.1, "histogram": [30, 0, 0, 0, 0, 10, 0, 0, 0, 0, 60]}
    return {"pairs": 560, "lr": 0.01, "precision": "fp32", "cut": 0} | labels | changes


def speed(steps=20):
    rates = {"pairs_per_second": 175.0, "tokens_per_second": 2000.0}
    return {"path": "packed", "steps": steps, "seconds": 3.2, "tokens": 6400, "padding": 0.0} | rates


def run(**changes):
    trained = {
        "validation": judged(0.5321),
        "training": training(),
        "curve": [],
        "speed": speed(),
        "warnings": [],
    }
    return evaluation(**trained) | changes


def rater(name, votes=100, verdict="ok"):
    shares = {"agreement": 0.2, "low": 0.1, "high": 0.3, "side_bias": None, "tie_rate": 0.1}
    return {"rater": name, "votes": votes, "compared": votes, "confusion": "", "verdict": verdict} | shares


def details(text="Is it raining?", **changes):
    pair = {"prompt": text, "response_a": text, "response_b": "No."}
    reading = {"files": [text], "format": "csv", "columns": {"prompt": text}, "labels": "Read A as 1.", "duplicates": 0}
    return {
        "layout": "ordray-votes",
        "reading": reading | {"example": pair | {"label": 1.0}, "notes": [text], "bad_rows": [text]},
        "reliability": {"raw": [], "calibrated": []},
        "worst": [pair | {"id": text, "predicted": 0.912, "target": 0.034}],
        "raters": [],
        "options": [],
    } | changes


def arm(name, mean=0.55, verdict=None, width=0.01, **changes):
    def estimate(centre):
        known = centre is not None and width is not None
        return {"mean": centre, "low": centre - width if known else None, "high": centre + width if known else None}

    difference = estimate(None if mean is None else mean - 0.55) | {"p": width, "verdict": verdict}
    difference |= {"seeds": 2, "groups": 100}
    return {
        "name": name,
        "settings": {"labels.scale": "soft"},
        "seeds": [0, 1],
        "training_pairs": 560,
        "validation": mean,
        "test": dict.fromkeys(METRICS, estimate(mean)),
        "sets": {},
        "warnings": [],
        "difference": verdict and dict.fromkeys(METRICS, difference),
    } | changes


def write(folder, command, metrics=None, found=None, config=None):
    storage.write_json(f"{folder}/run.json", {"command": command, "data": {}, "models": {}, "versions": {"ray": "2.6"}})
    storage.write_bytes(f"{folder}/config.yaml", yaml.safe_dump(config or {}).encode())
    storage.write_json(f"{folder}/details.json", found or details())
    if metrics:
        storage.write_json(f"{folder}/metrics.json", metrics)
    return str(folder)


def write_sweep(folder, arms, runs=None, trials=(), found=None, config=None, **changes):
    """The last arm is the best. Every arm has the same `runs`. A trial is its arm, settings, status and metric."""
    names = []
    for seed, metrics in enumerate([run()] if runs is None else runs):
        names.append(f"seed={seed}")
        storage.write_json(f"{folder}/trials/{names[-1]}/metrics.json", metrics)
    baselines = [
        {key: value for key, value in arm(name, 0.69, "worse").items() if key in ("name", "test", "difference")}
        for name in BASELINES
    ]
    summary = {
        "best": arms[-1]["name"],
        "baseline": arms[0]["name"],
        "metric": "calibrated_cross_entropy",
        "arms": [each | {"trials": names} for each in arms],
        "baselines": baselines,
        "trials": {"finished": 4, "stopped": 0, "failed": 0},
        "failures": [],
    }
    storage.write_json(f"{folder}/summary.json", summary | changes)
    rows = [
        {"trial": f"{name}-{seed}", "arm": name, "seed": seed, **settings, "status": status, "chosen": False}
        | {"validation.calibrated_cross_entropy": value}
        for seed, (name, settings, status, value) in enumerate(trials)
    ]
    write_csv(f"{folder}/trials.csv", rows)
    return write(folder, "sweep", found=found, config=config)
