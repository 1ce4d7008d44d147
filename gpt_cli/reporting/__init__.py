"""Reports on runs, with progress bars, TensorBoard, summaries, comparisons and inspections."""
