"""What the package raises and warns of."""


class Error(Exception):
    """A refusal or a failure. `code` is as in a job's result, such as "invalid_job"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


class ChoiceWarning(UserWarning):
    """A stored choice was found and not used, or a new one could not be stored."""


def refusal(message: str) -> Error:
    return Error("invalid_job", message)
