"""Generates the tables of docs/operators.md."""

import re
import textwrap
from collections import defaultdict
from pathlib import Path

import onnx
import onnxruntime

from tenon import _compiler

PATH = Path(__file__).parent.parent / "docs" / "operators.md"


def counts(total, tenon_passes, onnx_runtime_passes):
    rows = {"Tenon": tenon_passes, f"ONNX Runtime {onnxruntime.__version__}": onnx_runtime_passes}
    lines = [f"| onnx {onnx.__version__}, {total} cases | Pass | Share |", "|---|---|---|"]
    lines += [f"| {name} | {count} | {count / total:.1%} |" for name, count in rows.items()]
    return "\n".join(lines)


def operators():
    """Lists the importer's own table by domain, and what ONNX defines beyond it."""
    supported, missing = defaultdict(set), defaultdict(set)
    for full_name in _compiler.operators():
        domain, _, name = full_name.rpartition(".")
        supported[domain].add(name)
    for schema in onnx.defs.get_all_schemas():
        if schema.name not in supported[schema.domain]:
            missing[schema.domain].add(schema.name)

    paragraphs = []
    for domain, names in sorted(supported.items()):
        paragraphs += [f"### {domain or 'The default domain'}", ", ".join(sorted(names))]
        if missing[domain]:
            paragraphs.append("**Not supported:** " + ", ".join(sorted(missing[domain])))
    return "\n\n".join(textwrap.fill(paragraph, 100) for paragraph in paragraphs)


def updated(total, tenon_passes, onnx_runtime_passes):
    """The page as it should be."""
    tables = {"counts": counts(total, tenon_passes, onnx_runtime_passes), "operators": operators()}
    return re.sub(
        r"<!-- (\w+) -->.*?<!-- end -->",
        lambda block: f"<!-- {block[1]} -->\n{tables[block[1]]}\n<!-- end -->",
        PATH.read_text(),
        flags=re.DOTALL,
    )
