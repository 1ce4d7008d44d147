"""The reports on runs: progress, TensorBoard, summaries, comparisons and inspections."""
