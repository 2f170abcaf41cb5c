"""Training, evaluation and batch inference."""
