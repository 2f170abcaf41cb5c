"""Scores, as SeqIO metric functions: `(targets, predictions) -> {name: value}`."""
