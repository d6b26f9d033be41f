// Collectives on any axis and of any float type, built from the operators, which work on the first
// axis and sum only what MPI can.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

/// `reduction` is "sum", "max", "min" or "prod".
Term all_reduce(const Term& x, std::string_view reduction = "sum");
/// Every rank's `x`, joined along `axis` in the order of the ranks.
Term all_gather(const Term& x, int64_t axis, const Size& ranks);
/// The reduction, cut along `axis` into one equal part for each rank.
Term reduce_scatter(const Term& x, int64_t axis, const Size& ranks, std::string_view reduction);
Term broadcast_from(const Term& x, int64_t root);
/// One rank's share of a lookup in a table of `rows` rows, of which `own_rows` are those from
/// `first` on. The sum over the ranks is the whole.
Term gather_rows(const Term& own_rows, const Term& indices, int64_t first, int64_t rows);

}  // namespace tenon
