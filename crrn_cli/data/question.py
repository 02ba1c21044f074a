"""What `prepare` asks when the data can be read in more than one way."""

from collections.abc import Mapping
from typing import Any

from crrn_cli.errors import CrrnError
from crrn_cli.utils.shell import command

Options = dict[str, Any]  # of `prepare`, by their keywords
MOST_ANSWERS = 8


def option_words(options: Mapping[str, Any]) -> list[str]:
    """The options as they are typed."""
    words: list[str] = []
    for key, value in options.items():
        name = "--from" if key == "origin" else f"--{key.replace('_', '-')}"
        if key in ("images", "masks") and not isinstance(value, str):
            words += [word for pattern in value for word in (name, pattern)]
        elif isinstance(value, list | tuple):
            words += [name, ",".join(map(str, value))]
        elif value is not False:
            words += [name] if value is True else [name, str(value)]
    return words


def prepare_command(given: Options, added: Options) -> str:
    options = given | added
    return command("prepare", options.pop("source"), *option_words(options))


class Question(CrrnError):
    """`answers` has each reading in words, with the options that choose it."""

    def __init__(self, cause: str, answers: dict[str, Options], given: Options | None = None) -> None:
        self.cause, self.answers = cause, answers
        lines = [cause]
        for reading, options in list(answers.items())[:MOST_ANSWERS]:
            lines += [f"{reading}:", prepare_command(given or {"source": "SOURCE"}, options)]
        super().__init__("\n".join(lines))
