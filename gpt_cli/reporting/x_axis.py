"""The quantities that a comparison can plot its losses against."""

from typing import Literal

XAxis = Literal["seconds", "steps", "characters", "flops", "parameters"]
X_LABELS: dict[XAxis, str] = {
    "seconds": "Training time (s)",
    "steps": "Training steps",
    "characters": "Characters trained on",
    "flops": "Training FLOPs (estimated)",
    "parameters": "Parameters (without the n-gram table)",
}
