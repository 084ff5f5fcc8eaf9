"""Errors that the command line prints without a traceback."""


class SettingsError(ValueError):
    """A setting or a command-line option is invalid."""


class UnreadableFileError(Exception):
    """An input file is corrupt, unsupported or ambiguous."""


class AmbiguousValueError(UnreadableFileError):
    """A value has several interpretations, and a command-line option selects one."""

    def __init__(self, problem: str, option: str) -> None:
        super().__init__(f"{problem}; specify {option}")
        self.problem = problem


class ServiceError(Exception):
    """A socket, a directory or a daemon is unavailable."""
