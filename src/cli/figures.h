// The sizes in a report, as a person reads them. A figure that starts with ~ holds for the report's
// typical sizes. A file that an older Tenon wrote has only formulas, which are cut short.
#pragma once

#include "cli/report_json.h"

namespace tenon {

/// A sentence that says what the typical sizes are, or nothing if the model has no symbolic size.
std::string note_on_sizes(const Json& report);

/// For the entry `key` of `item`: "12.3 KB", or "~12.3 KB" if it depends on symbols.
std::string rounded_bytes(const Json& item, const std::string& key);
/// The same, but a constant is given to the byte.
std::string exact_bytes(const Json& item, const std::string& key);

std::string result_type(const Json& step);
std::string port_type(const TensorInfo& port, const Json& report);

}  // namespace tenon
