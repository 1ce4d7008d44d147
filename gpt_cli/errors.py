"""The errors that a user can mend, and the interruption that a user asks for."""


class GptError(Exception):
    """A mistake in the input. The message says what, where, and how to mend it."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. The run is saved; the message says how to resume it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
