"""What `prepare` finds on its way: decisions, files that it leaves out, and problems."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from crrn_cli.errors import CrrnError, WriteError
from crrn_cli.utils.files import cache_folder, short_hash, write_bytes
from crrn_cli.utils.parallel import thread_map
from crrn_cli.utils.progress import SILENT, Reporter

OUTSIDE, UNREVIEWED = "outside the patterns", "labelled by a model and not reviewed"  # reasons to leave files out
EXAMPLES, MOST_LINES = 3, 12
PARTICULARS = re.compile(r"\(.*\)|#[0-9a-f]{6}|\S*[/\\]\S*|\d+")  # what differs between messages of one cause


def examples(names: Sequence[object], most: int = EXAMPLES) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass
class Findings:
    """Problems are gathered, so that one run reports them all."""

    reporter: Reporter = SILENT
    problems: list[str] = field(default_factory=list)  # each as "file: cause and advice"
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names, by reason
    notes: list[str] = field(default_factory=list)

    def survey[T, R](self, task: str, function: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
        """Run `function` on all cores, and yield each item that it did not refuse, with its result."""

        def attempt(item: T) -> tuple[T, R | CrrnError]:
            try:
                return item, function(item)
            except CrrnError as error:
                return item, error

        listed = list(items)
        for item, result in self.reporter.track(task, thread_map(attempt, listed), len(listed)):
            if isinstance(result, CrrnError):
                self.problems.append(str(result))
            else:
                yield item, result

    def left_out_lines(self) -> list[str]:
        return [
            f"Left out, {why}: {examples(names, MOST_LINES if len(names) <= MOST_LINES else EXAMPLES)}"
            for why, names in self.left_out.items()
            if names
        ]

    def problem_lines(self) -> list[str]:
        """A line for each problem if they are few, and otherwise for each cause."""
        if len(self.problems) <= MOST_LINES:
            return self.problems
        files: dict[str, list[str]] = defaultdict(list)
        wordings: dict[str, str] = {}
        for problem in self.problems:
            file, _, text = problem.partition(": ")
            files[cause := PARTICULARS.sub("", text)].append(file)
            wordings.setdefault(cause, text)
        causes = sorted(files, key=lambda cause: -len(files[cause]))[:MOST_LINES]
        lines = [f"{len(files[c]):,} like this, in {examples(files[c])}: {wordings[c]}" for c in causes]
        with suppress(WriteError):
            listing = cache_folder() / "problems" / f"{short_hash(self.problems[0])}.txt"
            write_bytes(listing, "\n".join(self.problems).encode(errors="backslashreplace"), durable=False)
            lines.append(f"{listing} lists them all.")
        return lines

    def raise_problems(self, can_skip: bool) -> None:
        """`can_skip` says that there are sound files too."""
        if self.problems:
            count = f"{len(self.problems):,} problems" if len(self.problems) > 1 else "1 problem"
            advice = ["Fix those files, or leave them out with --skip-bad."] if can_skip else []
            raise CrrnError("\n".join([f"{count} in the data:", *(f"  {p}" for p in self.problem_lines()), *advice]))
