"""Uses a trained model, for sampling, evaluation, inspection and export."""
