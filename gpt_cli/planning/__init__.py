"""All that is decided before a run's first step. The result is one frozen `TrainingPlan`.

A `Request` becomes a `StartingPoint`, which reads the text. `make_plan` then chooses the rest.
"""
