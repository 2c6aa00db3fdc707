"""Markdown tables of means and confidence intervals."""

import numpy as np
from numpy.typing import ArrayLike


def format_interval(values: ArrayLike) -> str:
    """Format the mean of `values` and the half-width of its 95% confidence interval."""
    array = np.asarray(values)
    return f"{array.mean():.1f} ± {1.96 * array.std(ddof=1) / len(array) ** 0.5:.1f}"


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    """Print a blank line and the header of a Markdown table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
