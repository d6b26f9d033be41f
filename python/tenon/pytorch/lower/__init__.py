"""The table from ATen operators to Tenon's, with a file for each family.

An entry takes the builder and then the operator's own arguments, in the order of its schema and
with the defaults filled in. It may leave out those at the end that cannot change the result, such
as a device. Its result is cast to the type that PyTorch gives it.
"""

from tenon.pytorch.lower import (
    bags,
    complex_numbers,
    creation,
    elementwise,
    experts,
    fourier,
    indexing,
    layers,
    reductions,
    selection,
    shapes,
    vision,
    windows,
)
from tenon.pytorch.lower.table import Table

LOWERINGS = Table()
for _family in (
    bags,
    creation,
    elementwise,
    fourier,
    indexing,
    layers,
    reductions,
    selection,
    shapes,
    vision,
    windows,
):
    LOWERINGS.update(_family.lowers)

EXPORT_LOWERINGS = Table(LOWERINGS | experts.lowers)

# For the nodes that have a complex operand or result.
COMPLEX_LOWERINGS = complex_numbers.linear_operators(LOWERINGS)
COMPLEX_LOWERINGS.update(complex_numbers.lowers | fourier.lowers_complex)
