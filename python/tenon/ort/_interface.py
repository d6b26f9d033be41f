"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import tenon
from tenon.ort._errors import RefusalError
from tenon.ort._types import BY_NUMBER, element_type

Size = int | str | None
_NO_VERSION = 2**63 - 1
# Before this IR version, an input with an initializer is a constant.
_FIRST_IR_WITH_DEFAULTS = 4


class NodeArg:
    def __init__(self, name: str, type: str, shape: list[Size]) -> None:
        self.name = name
        self.type = type
        self._shape = shape

    @property
    def shape(self) -> list[Size]:
        """A new list each time, since clients fill in the free sizes."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name='{self.name}', type='{self.type}', shape={self._shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Dimension(NamedTuple):
    value: int  # negative unless fixed
    label: str = ""
    denotation: str = ""

    def size(self) -> Size:
        return self.value if self.value >= 0 else self.label or None


class Port(NamedTuple):
    """As the model declares it. The types are ONNX's numbers, and 0 for none."""

    name: str
    is_optional: bool
    is_sequence: bool
    key_type: int
    element_type: int
    shape: list[Dimension] | None

    @property
    def is_tensor(self) -> bool:
        return not self.is_sequence and not self.key_type

    def sizes(self) -> list[Size] | None:
        return None if self.shape is None else [dimension.size() for dimension in self.shape]

    def node_arg(self, sizes: list[Size] | None) -> NodeArg:
        kind = f"tensor({BY_NUMBER[self.element_type].name})"
        kind = f"map({BY_NUMBER[self.key_type].name},{kind})" if self.key_type else kind
        kind = f"seq({kind})" if self.is_sequence else kind
        kind = f"optional({kind})" if self.is_optional else kind
        return NodeArg(self.name, kind, sizes if sizes and self.is_tensor else [])


class Description(NamedTuple):
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable_initializers: list[NodeArg]
    metadata: ModelMetadata


def description_of_real(session: Any) -> Description:
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    inputs, outputs, defaults = ([NodeArg(x.name, x.type, x.shape) for x in xs] for xs in lists)
    real = session.get_modelmeta()
    metadata = ModelMetadata(*(getattr(real, name) for name in ModelMetadata.__annotations__))
    return Description(inputs, outputs, defaults, metadata)


def _ports(rows: list[Any]) -> list[Port]:
    ports = [Port(*row) for row in rows]
    return [x._replace(shape=x.shape and [Dimension(*row) for row in x.shape]) for x in ports]


def _merged(declared: list[Size] | None, inferred: list[Size] | None) -> list[Size] | None:
    """As ONNX Runtime does it: a number beats a name, and a contradiction leaves nothing known."""
    if declared is None or inferred is None:
        return inferred if declared is None else declared
    if len(declared) != len(inferred):
        return None

    def merge(said: Size, found: Size) -> Size:
        if not isinstance(found, int):
            return found if said is None else said
        return None if isinstance(said, int) and said != found else found

    return list(map(merge, declared, inferred))


class Interface:
    """What a model declares, with the free sizes that the options fix."""

    def __init__(
        self, summary: dict[str, Any], sizes: Mapping[str, int], denoted_sizes: Mapping[str, int]
    ) -> None:
        def fixed(dimension: Dimension) -> Dimension:
            size = denoted_sizes.get(dimension.denotation.lower(), sizes.get(dimension.label))
            if size is None or size == dimension.value:
                return dimension
            if dimension.value >= 0:
                raise RefusalError(f"the size {dimension.value} cannot be overridden with {size}")
            return dimension._replace(value=size)

        self._summary = summary
        self.inputs = {
            port.name: port._replace(shape=port.shape and list(map(fixed, port.shape)))
            for port in _ports(summary["inputs"])
        }
        self.required = [x for x in self.inputs.values() if x.name not in summary["initializers"]]
        self.denoted = [
            port
            for port in self.inputs.values()
            if any(x.denotation.lower() in denoted_sizes for x in port.shape or ())
        ]
        self.outputs = _ports(summary["outputs"])

    def fixed_sizes(self) -> dict[str, Any]:
        """The options of `tenon.compile` that fix those sizes, as far as they can name them."""
        by_label: dict[str, set[int]] = {}
        for port in self.inputs.values():
            for dimension in port.shape or ():
                by_label.setdefault(dimension.label, set()).add(dimension.value)
        agreed = {label: min(sizes) for label, sizes in by_label.items() if len(sizes) == 1}
        whole = [port for port in self.denoted if all(x.value >= 0 for x in port.shape or ())]
        return {
            "dims": {label: size for label, size in agreed.items() if label and size >= 0},
            "shapes": {port.name: port.sizes() for port in whole},
        }

    def describe(self, model: tenon.Model) -> Description:
        summary = self._summary
        has_defaults = summary["ir_version"] >= _FIRST_IR_WITH_DEFAULTS
        defaults = [x for x in self.inputs.values() if x.name in summary["initializers"]]
        version = summary["model_version"]
        metadata = ModelMetadata(
            producer_name=summary["producer_name"],
            graph_name=summary["graph_name"],
            domain=summary["domain"],
            description=summary["doc_string"],
            graph_description=summary["graph_doc_string"],
            version=_NO_VERSION if version is None else version,
            custom_metadata_map=summary["metadata"],
        )
        return Description(
            [port.node_arg(port.sizes()) for port in self.required],
            self._describe_outputs(model),
            [port.node_arg(port.sizes()) for port in defaults if has_defaults],
            metadata,
        )

    def _describe_outputs(self, model: tenon.Model) -> list[NodeArg]:
        """What Tenon has inferred fills in the declarations, but never with a formula."""
        labels: dict[int | str, Size] = {}
        for info in model.inputs:
            declared = self.inputs[info.name].sizes() or ()
            for shown, size in zip(info.shape or (), declared, strict=False):
                # Tenon's name for an unnamed size may be one that the model uses too.
                labels[shown] = size if labels.get(shown, size) == size else None
        # With an input of any rank, what was inferred holds for one rank only.
        has_ranks = all(x.shape is not None for x in self.required if x.is_tensor)
        infos = {info.name: info for info in model.outputs}
        args = []
        for port in self.outputs:
            info, inferred = infos[port.name], None
            if has_ranks and info.shape is not None:
                inferred = [x if isinstance(x, int) else labels.get(x) for x in info.shape]
            args.append(self._typed(port, info).node_arg(_merged(port.sizes(), inferred)))
        return args

    def _typed(self, port: Port, info: tenon.TensorInfo) -> Port:
        """An output need not declare its type."""
        if port.element_type:
            return port
        keys = object if port.name in self._summary["maps_of_strings"] else "int64"
        return port._replace(
            is_optional=info.optional,
            is_sequence=info.kind in ("sequence", "maps"),
            key_type=element_type(keys).number if info.kind == "maps" else 0,
            element_type=element_type(info.dtype).number,
        )
