"""Code that uses a trained model: sampling, evaluation, inspection and export."""
