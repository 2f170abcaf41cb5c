"""Train a tiny model on synthetic invoices and score it. Needs no download."""

import argparse
from pathlib import Path

EXPERIMENT = "experiments/tiny.gin"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("udop-demo"), help="for the model (default: udop-demo)"
    )


def run(arguments: argparse.Namespace) -> None:
    import udop_jax.tasks  # noqa: F401 (registers the Tasks)
    from udop_jax.documents import files, synthetic
    from udop_jax.runner.configuration import config_text, parse_job
    from udop_jax.runner.jobs import EvalJob, TrainJob
    from udop_jax.runner.offline import evaluate
    from udop_jax.runner.train import train

    experiment, model_dir = [EXPERIMENT], str(arguments.out / "model")
    train(parse_job(TrainJob, experiment, [f"MODEL_DIR={model_dir!r}"]), config_text())
    test = [f"CHECKPOINT_PATH={model_dir!r}", f"EVAL_OUTPUT_DIR={str(arguments.out)!r}"]
    (scores,) = evaluate(parse_job(EvalJob, experiment, [*test, "EVAL_SPLIT='test'"]))

    unseen = synthetic.SEEDS["test"]
    sample = arguments.out / "invoice.png"
    files.write_page(synthetic.invoice(unseen[0]).pages[0], sample)
    print(f"Entity F1 on {len(unseen)} unseen invoices: {scores['f1']:.3f}")
    print(f"Try it: udop predict {model_dir} {sample} --tags")
