"""What a compiled model's report must say. Each function lists what is amiss."""

from pathlib import Path

import tenon

# Padding to whole panels and cache lines.
WEIGHT_SLACK = 1.02


def missed_fusions(model: tenon.Model, **expected: int) -> list[str]:
    found = model.report()["fusions"]
    return [
        f"{found.get(rule, 0)} of {count} {rule}"
        for rule, count in expected.items()
        if found.get(rule, 0) != count
    ]


def cache_copies(model: tenon.Model) -> list[str]:
    """Not even the new rows may be copied."""
    names = [f'"{state.name}"' for state in model.states]
    report = model.report()
    return [
        f"a copy of {copy['value']}"
        for copy in report["copies"]
        if any(name in copy["reason"] for name in names)
    ] + [
        f"a copy of {port['name']}"
        for port in report["io"]
        if f'"{port["name"]}"' in names and not port["zero_copy"]
    ]


def repeated_weights(model: tenon.Model, source: Path) -> list[str]:
    ratio = model.report()["memory"]["weight_bytes"] / source.stat().st_size
    return [f"weights of {ratio:.2f} times the model"] if ratio > WEIGHT_SLACK else []
