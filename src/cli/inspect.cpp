// `tenon inspect`: the report, as JSON, as a page or for a terminal.
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/page.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

using Json = nlohmann::ordered_json;

std::string figure(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void print_ports(std::string_view heading, const std::vector<TensorInfo>& ports) {
  if (!ports.empty()) fmt::print("{}\n", heading);
  for (const TensorInfo& port : ports) {
    fmt::print("  {} {}\n", quote(port.name), type_text(port));
  }
}

template <class Line>
void print_list(std::string_view heading, const Json& items, Line line) {
  fmt::print("{} ({})\n", heading, items.size());
  for (const auto& item : items.items())
    fmt::print("  {}\n", printable(line(item.key(), item.value())));
}

}  // namespace

std::string type_text(const TensorInfo& port) {
  const std::string shape = join(port.shape, ",", [](const TensorInfo::Dimension& dimension) {
    const auto* name = std::get_if<std::string>(&dimension);
    return name != nullptr ? printable(*name) : std::to_string(std::get<std::int64_t>(dimension));
  });
  std::string text(name_of(port.dtype));
  if (port.has_rank) text += "[" + shape + "]";
  if (port.is_maps) text = "maps(" + text + ")";
  if (port.is_sequence) text = "sequence(" + text + ")";
  return port.is_optional ? "optional(" + text + ")" : text;
}

void inspect_command(const Arguments& arguments) {
  const Model model = open_model(arguments, Purpose::Describe);
  if (!arguments.page.empty()) {
    const std::string name = arguments.model.substr(arguments.model.rfind('/') + 1);
    return write_text(arguments, arguments.page, report_page(model, name));
  }
  const Json report = Json::parse(model.report());
  if (arguments.as_json) return fmt::print("{}\n", report.dump(2));

  using Key = const std::string&;
  fmt::print("Target {}\n", figure(report["target"]));
  if (report.contains("ranks")) fmt::print("Ranks {}\n", figure(report["ranks"]));
  print_ports("Inputs", model.inputs());
  print_ports("Outputs", model.outputs());
  print_ports("State", model.states());
  print_list("Steps", report["steps"], [](Key number, const Json& step) {
    return fmt::format("{:>4} {:<12}{:<28} {}", number, figure(step["kind"]),
                       figure(step["result"]), join(step["nodes"], ", ", figure));
  });
  print_list("Rules that fired", report["fusions"], [](Key rule, const Json& count) {
    return fmt::format("{} x{}", rule, figure(count));
  });
  print_list("Near misses", report["near_misses"], [](Key, const Json& miss) {
    return fmt::format("{} at {}: {}", figure(miss["rule"]), figure(miss["node"]),
                       figure(miss["reason"]));
  });
  print_list("Copies", report["copies"], [](Key, const Json& copy) {
    return fmt::format("{}, {} bytes{}: {}", quote(figure(copy["value"])), figure(copy["bytes"]),
                       copy["layout_change"].get<bool>() ? ", a change of layout" : "",
                       figure(copy["reason"]));
  });
  if (!report["collectives"].empty()) {
    print_list("Collectives", report["collectives"], [](Key, const Json& collective) {
      return fmt::format("step {}, {} of {} bytes: {}", figure(collective["step"]),
                         figure(collective["kind"]), figure(collective["bytes"]),
                         figure(collective["reason"]));
    });
  }
  fmt::print("Memory, in bytes\n");
  for (const auto& [label, key] : {std::pair{"arena", "arena_bytes"},
                                   {"lower bound", "lower_bound_bytes"},
                                   {"weights", "weight_bytes"}}) {
    fmt::print("  {:<12}{}\n", label, figure(report["memory"][key]));
  }
}

}  // namespace tenon
