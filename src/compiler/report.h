// The report that `tenon inspect` shows: what runs, and why.
#pragma once

#include "compiler/emit_variant.h"

namespace tenon {

/// JSON.
std::string make_report(const Compilation& compilation, std::span<const Condition> assumptions,
                        const EmittedVariant& emitted, const std::string& target,
                        const PrecisionPlan& precision, const plan::JobT* job,
                        const Ints& weight_bytes_by_rank);

}  // namespace tenon
