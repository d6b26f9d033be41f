// The report, as the commands read it.
#pragma once

#include <fmt/format.h>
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

/// Where a step of a plan for a GPU runs: "host", or "stream 1 after 4, 7".
inline std::string placement_of(const Json& step) {
  if (step["runs_on"] == "host") return "host";
  const std::string stream = "stream " + text_of(step["stream"]);
  return step["after"].empty() ? stream : stream + " after " + text_of(step["after"]);
}

/// The totals of such a plan, in a sentence.
inline std::string summary_of_placement(const Json& placement) {
  const auto count = [&](const char* key, std::string_view noun) {
    return fmt::format("{} {}{}", text_of(placement[key]), noun, placement[key] == 1 ? "" : "s");
  };
  return fmt::format("{} on the device, with {}, {} and {}; {} on the host",
                     count("device_steps", "step"), count("transfers", "transfer"),
                     count("streams", "stream"), count("events", "event"),
                     count("host_steps", "step"));
}

}  // namespace tenon
