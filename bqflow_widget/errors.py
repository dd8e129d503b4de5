"""Every error says what happened and what to try."""

from typing import Any


class BqflowError(Exception):
    """The base of every error that bqflow raises."""

    @property
    def message(self) -> str:
        """Equal to `str(self)`, but with the settings that it names kept as values."""
        text = self.args[0] if len(self.args) == 1 else None
        return text if isinstance(text, str) and text == str(self) else str(self)


class WithPythonAdvice(BqflowError):
    """Its message may end with what to call."""

    def __init__(self, message: str = "", *, in_python: str = "") -> None:
        super().__init__(message + " " + in_python if in_python else message)
        self.plain = message
        """The message without that advice, for those who work by clicking."""


class InvalidInput(BqflowError, ValueError):
    """An argument, a pasted text or a file cannot be used."""


class JobNotFound(WithPythonAdvice):
    """The broker says that it has no such job."""

    reason = ""
    """What became of the job or of its add, where the broker still shows that."""
    scheduler: Any = None
    """The `Scheduler` that has this id, if one has."""


class AuthError(BqflowError):
    """The broker refused the credentials, or wants some."""


class BrokerUnavailable(BqflowError):
    """The broker could not be reached, or gave no usable answer in time."""


class MalformedReply(BrokerUnavailable):
    """Something answered, but not in the way that the broker does."""


class NotRecorded(BrokerUnavailable):
    """An investigation does not have the call, and there is no broker to ask."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. The frames inside bqflow would only hide the message."""
        return [f"NotRecorded: {self}"]


class BrokerError(BqflowError):
    """The broker understood a request and answered that it failed."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        """The broker's own words."""


class JobFailed(BqflowError):
    """The job that was waited for failed; `job` is as it was last read."""

    def __init__(self, message: str, job: Any = None) -> None:
        super().__init__(message)
        self.job = job


class WaitTimeout(WithPythonAdvice, TimeoutError):
    """What was waited for did not happen in time."""


class Cancelled(BqflowError):
    """The caller's `cancel` event was set before the work finished."""


class HistoryError(BqflowError):
    """A history could not be opened, read or written. What it held is unharmed."""


class InvestigationError(InvalidInput):
    """An investigation's file cannot be opened or written, or is another broker's."""

    def _render_traceback_(self) -> list[str]:
        return [f"InvestigationError: {self}"]


class MissingDependency(BqflowError, ImportError):
    """An optional package or program is not installed."""


class ActionRefused(WithPythonAdvice):
    """A write was not sent, or the broker declined it. Nothing changed."""


class ConfirmationRequired(ActionRefused):
    """The action needs `confirm=True`; `preview` says what it will do."""

    def __init__(self, message: str, preview: Any = None, *, in_python: str = "") -> None:
        super().__init__(message, in_python=in_python)
        self.preview = preview


class TargetMismatch(ActionRefused):
    """The TCP port could not be proved to belong to the broker at the URL."""


class OutcomeUnknown(BqflowError):
    """A write was sent and its reply was lost: it may or may not have happened."""
