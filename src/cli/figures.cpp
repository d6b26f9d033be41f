#include "cli/figures.h"

#include "runtime/ports.h"
#include "support/size_text.h"

namespace tenon {
namespace {

std::string cut_short(const std::string& formula) {
  constexpr std::size_t max_length = 80;
  return formula.size() <= max_length ? formula : formula.substr(0, max_length) + "...";
}

}  // namespace

std::string note_on_sizes(const Json& report) {
  if (!report.contains("typical_sizes")) return "";
  const Json& sizes = report["typical_sizes"];
  std::vector<std::pair<std::string, int64_t>> inputs;
  for (const auto& input : sizes["inputs"].items()) inputs.emplace_back(input.key(), input.value());
  std::vector<std::string> parts;
  if (!inputs.empty()) parts.push_back(values_text(inputs));
  if (sizes.contains("from_data"))
    parts.push_back(
        fmt::format("up to {} where a size depends on data", text_of(sizes["from_data"])));
  return fmt::format("A figure with ~ is for {}.", join(parts, ", and "));
}

std::string rounded_bytes(const Json& item, const std::string& key) {
  if (item[key].is_number()) return bytes_text(item[key]);
  const auto typical = item.find("typical_" + key);
  return typical != item.end() ? "~" + bytes_text(*typical) : cut_short(item[key]) + " bytes";
}

std::string exact_bytes(const Json& item, const std::string& key) {
  return item[key].is_number() ? text_of(item[key]) + " bytes" : rounded_bytes(item, key);
}

std::string result_type(const Json& step) {
  return step.value("typical_result", cut_short(step["result"]));
}

std::string port_type(const TensorInfo& port, const Json& report) {
  const bool is_tensor = !port.is_sequence && !port.is_optional && !port.is_maps && !port.key_dtype;
  for (const Json& entry : report["io"]) {
    if (!is_tensor || !entry.contains("typical_shape") || entry["name"] != port.name) continue;
    return std::string(name_of(port.dtype)) + text_of(entry["typical_shape"]);
  }
  TensorInfo shown = port;
  for (TensorInfo::Dimension& dimension : shown.shape) {
    if (auto* formula = std::get_if<std::string>(&dimension)) *formula = cut_short(*formula);
  }
  return type_text(shown);
}

}  // namespace tenon
