// The report as one HTML page, with no script and nothing to fetch.
#pragma once

#include "tenon/runtime.h"

namespace tenon {

std::string report_page(const Model& model, std::string_view title);

}  // namespace tenon
