"""`jaxtraj compare`."""

from pathlib import Path

from jaxtraj._offline.compare import compare
from jaxtraj._offline.display import summary, terminal
from jaxtraj._offline.results import read_results


def run(first: str, second: str, unpaired: bool) -> None:
    found = compare(read_results(Path(first)), read_results(Path(second)), paired=not unpaired)
    if not found.differences:
        raise ValueError(" ".join(["No metric can be compared.", *summary.refusals(found)]))
    terminal.show(summary.comparison(found, first, second))
