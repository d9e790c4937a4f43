"""Failures that a user can fix. The CLI prints them with no traceback."""


class GmagenError(Exception):
    """The message names the cause and, where there is one, the next step."""


def raise_problems(summary: str, problems: list[str]) -> None:
    """Report every problem at once, so that one round of fixes is enough."""
    if problems:
        raise GmagenError("\n  ".join([f"{summary}:", *problems]))
