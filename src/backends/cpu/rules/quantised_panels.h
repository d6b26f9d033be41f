// The layout of weights that are decoded or looked up as the model runs.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

/// The same value as `weight`. If it is decoded from bytes, those are stored in panels of `width`.
Term decoded_from_panels(const Term& weight, const Size& width);

/// Of the matrix that a Pack has made `panels` of: the columns at `indices`, each as a row.
Term columns_of(const Term& panels, const Term& indices);

}  // namespace tenon
