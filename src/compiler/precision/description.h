// The report's account of the format in which each product multiplies, and why.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/emit_variant.h"

namespace tenon {

nlohmann::ordered_json describe_precision(const Compilation& compilation,
                                          const EmittedVariant& emitted, const PrecisionPlan& plan);

}  // namespace tenon
