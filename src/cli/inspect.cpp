// `tenon inspect`: the report, as JSON, as a page or for a terminal; or the PTX.
#include <algorithm>

#include "cli/commands.h"
#include "cli/figures.h"
#include "cli/page.h"
#include "cli/ptx.h"
#include "cli/report_json.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

void print_ports(std::string_view heading, const std::vector<TensorInfo>& ports,
                 const Json& report) {
  if (!ports.empty()) fmt::print("{}\n", heading);
  for (const TensorInfo& port : ports) {
    fmt::print("  {} {}\n", quote(port.name), port_type(port, report));
  }
}

using Key = const std::string&;

template <class Line>
void print_list(std::string_view heading, const Json& items, Line line) {
  fmt::print("{} ({})\n", heading, items.size());
  for (const auto& item : items.items())
    fmt::print("  {}\n", printable(line(item.key(), item.value())));
}

/// A model that multiplies only in the type of its results has nothing to tell.
void print_precision(const Json& precision) {
  const Json products = precision.value("products", Json::array());
  const auto is_narrow = [](const Json& product) {
    return text_of(product["format"]).starts_with("int");
  };
  if (precision.value("option", "model") == "model" && std::ranges::none_of(products, is_narrow))
    return;
  print_list("Products", products, [](Key, const Json& product) {
    return fmt::format("{:<5} {}: {}", text_of(product["format"]), text_of(product["node"]),
                       text_of(product["reason"]));
  });
  if (precision.contains("outcome")) fmt::print("Precision: {}\n", text_of(precision["outcome"]));
}

void print_report(const Model& model, const std::optional<std::string>& graph) {
  const Json report = report_of(model);
  fmt::print("Target {}\n", text_of(report["target"]));
  if (!model.graphs()[0].empty()) {
    fmt::print("Graphs {}\n", join(model.graphs(), ", ", quote));
    fmt::print("Graph {}\n", quote(graph.value_or(model.graphs()[0])));
  }
  if (report.contains("ranks")) fmt::print("Ranks {}\n", text_of(report["ranks"]));
  if (report.contains("placement"))
    fmt::print("Placement: {}\n", summary_of_placement(report["placement"]));
  if (const std::string note = note_on_sizes(report); !note.empty())
    fmt::print("{}\n", printable(note));
  print_ports("Inputs", model.inputs(), report);
  print_ports("Outputs", model.outputs(), report);
  print_ports("State", model.states(), report);
  print_list("Steps", report["steps"], [](Key number, const Json& step) {
    const std::string where =
        step.contains("runs_on") ? fmt::format("{:<23} ", placement_of(step)) : "";
    return fmt::format("{:>4} {:<12}{}{:<28} {}", number, text_of(step["kind"]), where,
                       result_type(step), text_of(step["nodes"]));
  });
  print_list("Rules that fired", report["fusions"], [](Key rule, const Json& count) {
    return fmt::format("{} x{}", rule, text_of(count));
  });
  print_list("Near misses", report["near_misses"], [](Key, const Json& miss) {
    return fmt::format("{} at {}: {}", text_of(miss["rule"]), text_of(miss["node"]),
                       text_of(miss["reason"]));
  });
  print_precision(report.value("precision", Json::object()));
  print_list("Copies", report["copies"], [](Key, const Json& copy) {
    return fmt::format("{}, {}{}{}: {}", quote(text_of(copy["value"])), exact_bytes(copy, "bytes"),
                       copy.contains("transfer") ? " " + text_of(copy["transfer"]) : "",
                       copy["layout_change"].get<bool>() ? ", a change of layout" : "",
                       text_of(copy["reason"]));
  });
  if (!report["collectives"].empty()) {
    print_list("Collectives", report["collectives"], [](Key, const Json& collective) {
      return fmt::format("step {}, {} of {}: {}", text_of(collective["step"]),
                         text_of(collective["kind"]), exact_bytes(collective, "bytes"),
                         text_of(collective["reason"]));
    });
  }
  fmt::print("Memory\n");
  for (const auto& [label, key] : {std::pair{"arena", "arena_bytes"},
                                   {"lower bound", "lower_bound_bytes"},
                                   {"weights", "weight_bytes"}}) {
    fmt::print("  {:<12}{}\n", label, rounded_bytes(report["memory"], key));
  }
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  const Model model = open_model(arguments, Purpose::Describe);
  if (!arguments.page.empty()) {
    const std::string name = arguments.model.substr(arguments.model.rfind('/') + 1);
    write_text(arguments, arguments.page, report_page(model, name));
  } else if (!arguments.ptx.empty()) {
    write_text(arguments, arguments.ptx,
               in_context(arguments.model, [&] { return ptx_of(model); }));
  } else if (arguments.as_json) {
    Json report = report_of(model);
    if (!model.graphs()[0].empty()) report["graphs"] = model.graphs();
    fmt::print("{}\n", report.dump(2));
  } else {
    print_report(model, arguments.graph);
  }
}

}  // namespace tenon
