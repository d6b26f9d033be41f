"""The table from ATen operators to Tenon's, with a file for each family.

An entry takes the builder and then the operator's own arguments, in the order of its schema and
with the defaults filled in. It may leave out those at the end that cannot change the result, such
as a device. Its result is cast to the type that PyTorch gives it.
"""

from tenon.pytorch.lower import creation, elementwise, indexing, layers, reductions, shapes, windows
from tenon.pytorch.lower.table import Table

LOWERINGS = Table()
for _family in (creation, elementwise, indexing, layers, reductions, shapes, windows):
    LOWERINGS.update(_family.lowers)
