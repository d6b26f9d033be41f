#include "cli/value_tools.h"

#include <algorithm>
#include <cmath>

#include "cli/file_names.h"
#include "cli/npy.h"
#include "cli/progress.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

bool has_mark(std::string_view file) {
  return file.starts_with("%step") || file.find("%@") != std::string::npos ||
         file.find("%#") != std::string::npos;
}

std::string numbers(std::span<const int64_t> values) {
  return join(values, ", ", [](int64_t value) { return std::to_string(value); });
}

/// Such as "a NaN at [0, 3]", for the first element that is not finite.
std::optional<std::string> first_fault(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return std::nullopt;
  for (int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const double number = number_at(tensor, i);
    if (std::isfinite(number)) continue;
    std::vector<int64_t> index = tensor.shape();
    for (std::size_t axis = index.size(); axis-- > 0; i /= tensor.shape()[axis])
      index[axis] = i % tensor.shape()[axis];
    return fmt::format("{} at [{}]", std::isnan(number) ? "a NaN" : "an infinity", numbers(index));
  }
  return std::nullopt;
}

}  // namespace

ValueFolder::ValueFolder(fs::path path, std::vector<std::string> inputs)
    : path_(std::move(path)), inputs_(std::move(inputs)) {
  make_folder(path_);
}

bool ValueFolder::is_input(const fs::path& file) const {
  std::error_code absent;
  return std::ranges::any_of(
      inputs_, [&](const std::string& input) { return fs::equivalent(input, file, absent); });
}

void ValueFolder::write(const StepValue& result) {
  constexpr std::size_t room_for_marks = 32;
  std::string stem =
      result.name.empty() ? fmt::format("%step{}", result.step) : escaped(result.name);
  if (stem.size() + room_for_marks > max_name_bytes) stem = hashed(result.name);
  for (const int64_t iteration : result.iterations) stem += fmt::format("%@{}", iteration);
  if (const int count = ++counts_[stem]; count > 1) stem += fmt::format("%#{}", count);
  const fs::path file = path_ / *written_.insert(stem + ".npy").first;
  if (is_input(file)) fail("{}: a dumped value would replace this input", file.native());
  write_npy(file, result.value);
}

void ValueFolder::finish() const {
  for (const fs::path& file : fs::directory_iterator(path_)) {
    const std::string name = file.filename();
    if (has_mark(name) && !written_.contains(name) && fs::is_regular_file(file) &&
        was_written_by_tenon(file) && !is_input(file)) {
      fs::remove(file);
    }
  }
  Progress::say(fmt::format("{} values are in {}", written_.size(), printable(path_.native())));
}

void NanFinder::look_at(const StepValue& result) {
  if (has_found_) return;
  const std::optional<std::string> fault = first_fault(result.value);
  if (!fault) return;
  has_found_ = true;
  fmt::print("Step {} ({}: {}) makes {} of {}{}\n", result.step, result.kind,
             join(result.nodes, ", ", quote), *fault,
             result.name.empty() ? "its result" : quote(result.name),
             result.iterations.empty() ? "" : ", in iteration " + numbers(result.iterations));
  for (const auto& [name, value] : feed_) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (const auto given = tensor != nullptr ? first_fault(*tensor) : std::nullopt)
      fmt::print("Input {} already has {}\n", quote(name), *given);
  }
}

}  // namespace tenon
