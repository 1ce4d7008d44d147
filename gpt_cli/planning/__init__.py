"""Planning makes every decision before a run's first step. The result is a frozen `TrainingPlan`.

A `Request` is what the user asked for. It becomes a `StartingPoint`, which is a new, resumed or
fine-tuned run, and which reads the text. `make_plan` then chooses the settings that were left out,
and `build_initial_state` builds the model and the optimiser that the loop begins with.
"""
