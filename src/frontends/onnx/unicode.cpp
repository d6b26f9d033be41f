#include "frontends/onnx/unicode.h"

#include <algorithm>
#include <array>
#include <map>

#include "support/utf8.h"

namespace tenon::onnx {
namespace {

/// It lasts until the next one starts.
struct CategoryRun {
  std::int32_t first;
  const char* category;
};

#include "frontends/onnx/unicode.inc"

/// The same for all the cases of one letter. Turkish's dotted and dotless I stand alone.
std::int32_t folded(const Cases& cases) {
  if (cases.code == U'İ' || cases.code == U'ı') return cases.code;
  return std::ranges::lower_bound(all_cases, cases.upper, {}, &Cases::code)->lower;
}

/// The characters, by what `folded` makes of them.
const std::multimap<std::int32_t, std::int32_t>& cases_by_letter() {
  static const auto table = [] {
    std::multimap<std::int32_t, std::int32_t> codes;
    for (const Cases& cases : all_cases) codes.emplace(folded(cases), cases.code);
    return codes;
  }();
  return table;
}

}  // namespace

std::span<const Cases> cased_characters() { return all_cases; }

CodeSet normalised(CodeSet set) {
  std::ranges::sort(set);
  CodeSet merged;
  for (const CodeRange& range : set) {
    if (merged.empty() || range.first > merged.back().last + 1) merged.push_back(range);
    merged.back().last = std::max(merged.back().last, range.last);
  }
  return merged;
}

CodeSet complement(const CodeSet& set) {
  CodeSet gaps;
  std::int32_t next = 0;
  for (const CodeRange& range : normalised(set)) {
    if (next < range.first) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= max_code_point) gaps.push_back({next, max_code_point});
  return gaps;
}

CodeSet with_all_cases(const CodeSet& set) {
  CodeSet result = set;
  for (const CodeRange& range : set) {
    const auto* member = std::ranges::lower_bound(all_cases, range.first, {}, &Cases::code);
    for (; member != all_cases.end() && member->code <= range.last; ++member) {
      for (auto [other, end] = cases_by_letter().equal_range(folded(*member)); other != end;
           ++other) {
        const std::int32_t code = other->second;
        if (code < range.first || range.last < code) result.push_back({code, code});
      }
    }
  }
  return result;
}

CodeSet category_named(std::string_view name) {
  CodeSet set;
  for (std::size_t i = 0; !name.empty() && i < category_runs.size(); ++i) {
    const std::string_view category = category_runs[i].category;
    // Unassigned characters belong to none, and the last run is of those.
    if (category == "Cn" || !category.starts_with(name)) continue;
    set.push_back({category_runs[i].first, category_runs[i + 1].first - 1});
  }
  return set;
}

}  // namespace tenon::onnx
