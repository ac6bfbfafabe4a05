"""A run's warnings in words. Each says what is wrong, and what to change."""

from ordray.evaluation import run_warnings as found
from ordray.evaluation.decision import LostOnTest, NoSignal, reasons_not_to_use
from ordray.evaluation.results import HeldOut
from ordray.models.files.stored import NO_SIGNAL
from ordray.reporting.words.decision import baseline_name

_PLAIN = {
    found.Plain.ALL_TIES: (
        "Every training label is a tie, so the scores collapse to a constant and cross-entropy to ln 2."
    ),
    found.Plain.ZERO_CALIBRATION: "The margins say nothing about the validation pairs: the calibration factor is 0.",
    found.Plain.NO_TIE_DROPPED: (
        "labels.drop_ties left out no pair, as no label is exactly 0.5. "
        "To drop those near it, set labels.scale=3-level and labels.rounding=nearest."
    ),
    found.Plain.UNFINISHED_ANSWERS: "Most answers were cut short. Raise evaluate.max_new_tokens.",
}


def warning_text(warning: found.RunWarning) -> str:
    """Return the sentences of one warning about a run."""
    match warning:
        case found.Plain():
            return _PLAIN[warning]
        case found.ManyCut(pairs):
            advice = "Raise or unset data.max_length, or use a model that reads more."
            return f"Many texts were cut in training: {pairs:,} pairs. {advice}"
        case found.FewSteps(steps, limit):
            alternative = ", or lower train.batch_size" if limit == "epochs" else ""
            return f"Training took very few steps: {steps}. Raise train.{limit}{alternative}."
        case found.CurveGotWorse(lowest, last):
            return (
                f"The validation curve got worse, from {lowest:.3f} to {last:.3f}. "
                "Lower train.lr or train.epochs, or set train.keep=best."
            )
        case found.UnusedKeys(keys):
            return f"{', '.join(keys)} had no effect on a solved head. To take steps, set model.head_penalty=null."
        case found.SplitSize(split, actual, asked):
            return (
                f"The {split} split has {actual:,} pairs where data.{split} asks for {asked:,.0f}, since it takes "
                "only whole groups that are new to the model. Add prompts, or set data.columns.group to a finer column."
            )
        case found.OracleMadeLabels(oracle):
            return (
                f"{oracle} also made the training labels, so the win rate rewards fitting its faults. "
                "Set evaluate.oracle to another model too."
            )


def model_warnings(held_out: HeldOut) -> list[str]:
    """Return the reasons not to use a model, which its metadata and its card carry."""
    return [_reason_text(reason) for reason in reasons_not_to_use(held_out)]


def _reason_text(reason: NoSignal | LostOnTest) -> str:
    if isinstance(reason, NoSignal):
        return NO_SIGNAL
    return (
        f"It lost to {baseline_name(reason.baseline)} on its {reason.pairs:,} test pairs: a calibrated cross-entropy "
        f"of {reason.model_loss:.4f} against {reason.baseline_loss:.4f}."
    )
