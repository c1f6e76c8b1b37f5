"""A workload on Eggja's native engine, through the Python package."""

from typing import Any

import eggja
from cases import Case
from rivals import Runner


def keywords(flags: list[str]) -> dict[str, Any]:
    """The command line's `flags` as the package's keywords."""
    values: dict[str, list[str]] = {}
    for word in flags:
        if word.startswith("--"):
            flag, _, value = word[2:].partition("=")
            latest = values.setdefault(flag.replace("-", "_"), [])
            latest += [value] if value else []
        else:
            latest.append(word)
    return {keyword: given or True for keyword, given in values.items()}


def prepare(flags: list[str], case: Case, threads: int) -> Runner:
    """Builds the case. Each run overwrites the donated inputs that the last one left."""
    inputs = case.tensors("input")
    session = eggja.InferenceSession(
        case.model, threads=threads, donate=case.donations(), inputs=inputs, **keywords(flags)
    )
    feed = {name: value.copy() for name, value in inputs.items()}
    return lambda: session.run(None, feed)
