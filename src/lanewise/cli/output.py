"""What commands give beside their reports: files, warnings and a progress bar."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lanewise.errors import ArgumentError


def write_file(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise ArgumentError(f"Can't write {path}: {error.strerror}.") from None


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Python would add the line that called lanewise, which in a command isn't the user's."""

    def show(message: Warning | str, category: type[Warning], *_: object) -> None:
        print(f"{category.__name__}: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def progress(steps: int) -> Iterator[Callable[[str], None]]:
    """Gives a function to call as each step starts. The bar is on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    shown = Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
    )
    with shown:
        task = shown.add_task("", total=steps, completed=-1)
        yield lambda name: shown.update(task, description=name, advance=1, refresh=True)
