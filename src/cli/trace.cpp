#include "cli/trace.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace tenon {

std::string trace_json(const std::vector<std::vector<StepTime>>& runs) {
  using Json = nlohmann::json;
  Json events = Json::array();
  // Both ends are rounded to the nanosecond alike, so that slices nest exactly.
  const auto add_slice = [&](const std::string& name, const std::string& kind, double start,
                             double end) -> Json& {
    const double first = std::round(start * 1e9);
    return events.emplace_back(Json{{"name", name},
                                    {"cat", kind},
                                    {"ph", "X"},
                                    {"ts", first / 1e3},
                                    {"dur", (std::round(end * 1e9) - first) / 1e3},
                                    {"pid", 1},
                                    {"tid", 1}});
  };
  constexpr double margin = 1e-6;
  double start = margin;
  for (const std::vector<StepTime>& steps : runs) {
    const double length = steps.empty() ? 0 : steps.back().start_seconds + steps.back().seconds;
    add_slice("run", "run", start - margin, start + length + margin);
    for (const StepTime& step : steps) {
      const double begin = start + step.start_seconds;
      add_slice(step.nodes.empty() ? step.kind : step.nodes[0], step.kind, begin,
                begin + step.seconds)["args"] = {
          {"nodes", step.nodes}, {"flops", step.flops}, {"bytes", step.bytes}};
    }
    start += length + 3 * margin;
  }
  return Json{{"traceEvents", events}}.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tenon
