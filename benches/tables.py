"""Printing a benchmark's figures."""

import platform
import re
from pathlib import Path


def processor() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return str(names[0]) if names else platform.machine()


def print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    if not columns:
        return
    lines = [["workload", *columns]]
    lines += [
        [name, *(f"{row[column]:.2f}" if column in row else "" for column in columns)] for name, row in rows.items()
    ]
    widths = [max(len(line[at]) for line in lines) for at in range(len(lines[0]))]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    print(f"\n{title}\n")
    for first, *cells in lines:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]), "|")
