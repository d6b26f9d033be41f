#include "cli/page.h"

#include "cli/figures.h"
#include "support/error.h"
#include "support/size_text.h"
#include "support/text.h"

namespace tenon {
namespace {

using Row = std::vector<std::string>;

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em }
h1 { overflow-wrap: anywhere } h2 { margin-top: 1.6em }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .2em .8em .2em 0; border-bottom: 1px solid #8884 }
td { overflow-wrap: anywhere } td:first-child, td:nth-child(2) { min-width: 6em }
tr:target { background: #fc35 }
svg { width: 100% } svg text { font-size: 13px; fill: currentColor }
rect { stroke: Canvas; stroke-width: .5 } a rect:hover { fill: #e80 }
</style>
)";

/// Everything from the model goes through here, so that it stays text.
std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    html += std::string_view("&<>\"'").find(letter) == std::string_view::npos
                ? std::string(1, letter)
                : fmt::format("&#{};", static_cast<int>(letter));
  }
  return html;
}

/// Row `i` has the id `anchor` followed by `i`.
std::string table(std::string_view anchor, std::string_view title, const Row& columns,
                  const std::vector<Row>& rows) {
  std::string html = fmt::format("<h2>{} ({})</h2>\n", title, rows.size());
  if (rows.empty()) return html;
  html += "<table><tr><th>" + join(columns, "<th>") + "\n";
  for (std::size_t i = 0; i < rows.size(); ++i)
    html += fmt::format("<tr id=\"{}{}\"><td>{}\n", anchor, i, join(rows[i], "<td>", escaped));
  return html + "</table>\n";
}

/// The key "#" stands for an item's position or name.
std::vector<Row> rows_of(const Json& items, const Row& keys) {
  std::vector<Row> rows;
  for (const auto& item : items.items()) {
    Row& row = rows.emplace_back();
    for (const std::string& key : keys) {
      const Json& value = item.value();
      row.push_back(key == "#" ? item.key() : text_of(value.is_object() ? value.at(key) : value));
    }
  }
  return rows;
}

/// Steps run from left to right, and addresses upwards.
std::string arena_picture(const Json& arena, std::size_t steps) {
  constexpr double left = 80;
  constexpr double top = 10;
  constexpr double width = 1000;
  constexpr double height = 320;
  constexpr int ticks = 4;
  double bytes = 0;
  for (const Json& buffer : arena)
    bytes = std::max(bytes, buffer["offset"].get<double>() + buffer["bytes"].get<double>());
  if (bytes == 0) return "<p>No buffer lies in the arena.</p>\n";
  const double step_width = width / static_cast<double>(steps);

  std::string svg =
      fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="The arena over time">)",
                  left + width + 10, top + height + 24);
  for (int tick = 0; tick <= ticks; ++tick) {
    const double y = top + height - height * tick / ticks;
    const std::size_t step = (steps - 1) * tick / ticks;
    svg += fmt::format(R"(<path d="M{} {}h{}" stroke="#8886"/>)", left, y, width);
    svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="end">{}</text>)", left - 6, y + 4,
                       bytes_text(bytes * tick / ticks));
    svg +=
        fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)",
                    left + (static_cast<double>(step) + 0.5) * step_width, top + height + 18, step);
  }
  for (const Json& buffer : arena) {
    const int first = buffer["first_step"];
    const int last = buffer["last_step"];
    const double size = buffer["bytes"];
    const double end = buffer["offset"].get<double>() + size;
    svg += fmt::format(
        R"svg(<a href="#step{}"><rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="hsl({} 55% 55%)">)svg"
        "<title>{}: {}, steps {} to {}</title></rect></a>\n",
        first, left + first * step_width, top + height - height * end / bytes,
        (last - first + 1) * step_width, height * size / bytes, 160 + first * 37 % 110,
        escaped(text_of(buffer["value"])), bytes_text(size), first, last);
  }
  return svg +
         "</svg>\n<p>Each box is a buffer, from the step that first uses it to the last. "
         "Point at one for its name, or click it for its step. Symbolic sizes are drawn at the "
         "values above.</p>\n";
}

std::vector<Row> ports_of(const Model& model, const Json& report) {
  std::vector<Row> rows;
  for (const auto& [role, ports] : {std::pair{"input", &model.inputs()},
                                    {"output", &model.outputs()},
                                    {"state", &model.states()}}) {
    for (const TensorInfo& port : *ports)
      rows.push_back({role, port.name, port_type(port, report)});
  }
  return rows;
}

std::string steps_table(const Json& report) {
  Row columns{"Step", "Kind", "Result", "Nodes of the model"};
  std::vector<Row> rows = rows_of(report["steps"], {"#", "kind", "result", "nodes"});
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i][2] = result_type(report["steps"][i]);
  if (!report.contains("placement")) return table("step", "Steps", columns, rows);
  columns.emplace_back("Runs on");
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(placement_of(report["steps"][i]));
  return table("step", "Steps", columns, rows) + "<p>" +
         escaped(summary_of_placement(report["placement"])) + ".</p>\n";
}

std::string copies_table(const Json& copies) {
  std::vector<Row> rows;
  for (const Json& copy : copies) {
    rows.push_back({text_of(copy["value"]), rounded_bytes(copy, "bytes"),
                    text_of(copy["layout_change"]), text_of(copy["reason"])});
  }
  return table("copy", "Copies", {"Value", "Size", "Changes layout", "Why it stays"}, rows);
}

}  // namespace

std::string report_page(const Model& model, std::string_view title) {
  const Json report = report_of(model);
  const auto figure = [&](const char* key) {
    return escaped(rounded_bytes(report["memory"], key));
  };
  return std::string(head) +
         fmt::format(
             "<title>{0}</title>\n<h1>{0}</h1>\n<p>Compiled for {1}. The weights "
             "take {2} and the arena {3}, against a lower bound of {4}. {5}</p>\n",
             escaped(title), escaped(text_of(report["target"])), figure("weight_bytes"),
             figure("arena_bytes"), figure("lower_bound_bytes"), escaped(note_on_sizes(report))) +
         "<h2>The arena over time</h2>\n" + arena_picture(report["arena"], report["steps"].size()) +
         table("port", "Inputs, outputs and state", {"Role", "Name", "Type"},
               ports_of(model, report)) +
         copies_table(report["copies"]) +
         table("rule", "Rules that fired", {"Rule", "Times"},
               rows_of(report["fusions"], {"#", ""})) +
         table("miss", "Near misses", {"Rule", "Node", "Why not"},
               rows_of(report["near_misses"], {"rule", "node", "reason"})) +
         steps_table(report) + "</html>\n";
}

}  // namespace tenon
