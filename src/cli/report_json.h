// The report, as the commands read it.
#pragma once

#include <nlohmann/json.hpp>

#include "support/text.h"
#include "tenon/runtime.h"

namespace tenon {

using Json = nlohmann::ordered_json;

inline Json report_of(const Model& model) { return Json::parse(model.report()); }

/// A value as a person reads it, without quotes or brackets.
inline std::string text_of(const Json& value) {
  if (value.is_array()) return join(value, ", ", text_of);
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

}  // namespace tenon
