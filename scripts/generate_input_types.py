"""Writes the table of the types that ONNX allows for each input, from the installed `onnx`.

python scripts/generate_input_types.py > src/frontends/onnx/lift/input_types.inc
"""

from collections import defaultdict

import onnx
import onnx.defs
from onnx.defs import OpSchema

OLDEST_OPSET = 7
CODES = {f"tensor({name.lower()})": code for name, code in onnx.TensorProto.DataType.items()}


def versions_read() -> dict[str, list[OpSchema]]:
    """The versions of each operator that Tenon may meet, oldest first."""
    versions: dict[str, list[OpSchema]] = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if schema.domain:
            continue
        if schema.since_version <= OLDEST_OPSET:
            versions[schema.name].clear()
        versions[schema.name].append(schema)
    return versions


def is_plain(schema: OpSchema) -> bool:
    """Whether it has inputs, each a tensor, and a variadic one has a single type."""
    return bool(schema.inputs) and all(
        formal.is_homogeneous and set(formal.types) <= set(CODES) for formal in schema.inputs
    )


def describe_input(schemas: list[OpSchema], position: int) -> str:
    """What any version allows is allowed."""
    having = [schema.inputs for schema in schemas if position < len(schema.inputs)]
    codes = {CODES[name] for inputs in having for name in inputs[position].types}
    same_as = next(
        earlier
        for earlier in range(position + 1)
        if all(inputs[earlier].type_str == inputs[position].type_str for inputs in having)
    )
    return f'{{"{having[-1][position].name}", {sum(1 << code for code in codes):#x}, {same_as}}}'


def main() -> None:
    print(
        f"// Made by scripts/generate_input_types.py from the schemas of ONNX {onnx.__version__}."
    )
    for name, schemas in sorted(versions_read().items()):
        if not all(map(is_plain, schemas)):
            continue
        count = max(len(schema.inputs) for schema in schemas)
        inputs = ", ".join(describe_input(schemas, position) for position in range(count))
        repeats = schemas[-1].inputs[-1].option == OpSchema.FormalParameterOption.Variadic
        print(f'{{"{name}", {{{inputs}}}{", true" if repeats else ""}}},')


if __name__ == "__main__":
    main()
