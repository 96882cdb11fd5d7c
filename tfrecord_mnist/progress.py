"""A progress bar on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(description: str, shown: bool = True) -> Iterator[Callable[[int, int], object]]:
    """Gives a function of the work done and its total, which draws a bar if there is a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich import console, progress

    screen = console.Console(stderr=True)
    # Redirecting lets lines appear above the bar, but must not take them away from a pipe.
    with progress.Progress(
        console=screen, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bars:
        task = bars.add_task(description, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)
