"""Markdown output. Progress goes to stderr, so that stdout can be pasted as it is."""

import sys


def print_table(rows, notes=()):
    """Print dictionaries with the same keys as a table, and the notes as a list."""
    header = list(rows[0])
    for cells in [header, ["---"] * len(header), *(row.values() for row in rows)]:
        print("|", " | ".join(cells), "|")
    print("", *(f"- {note}" for note in dict.fromkeys(notes)), "", sep="\n", flush=True)


def progress(message):
    print(message, file=sys.stderr, flush=True)


def number(value):
    """Format with about three significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def megabytes(size):
    return f"{size / 1e6:,.0f}"


def verdict(target, met):
    return f"{target}: {'met' if met else '**missed**'}"
