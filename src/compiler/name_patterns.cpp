#include "compiler/name_patterns.h"

#include <algorithm>
#include <optional>

#include "support/error.h"
#include "support/text.h"
#include "tenon/support/shape.h"

namespace tenon {
namespace {

/// The text that each `*` stands for, if `name` fits `pattern`.
std::optional<Names> match_name(std::string_view pattern, std::string_view name) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return pattern == name ? std::optional(Names()) : std::nullopt;
  if (!name.starts_with(pattern.substr(0, star))) return std::nullopt;
  for (std::size_t end = star; end <= name.size(); ++end) {
    if (const std::optional<Names> rest = match_name(pattern.substr(star + 1), name.substr(end))) {
      return concatenated({std::string(name.substr(star, end - star))}, *rest);
    }
  }
  return std::nullopt;
}

}  // namespace

Names matching(const std::string& pattern, const Names& names, std::string_view option,
               std::string_view noun) {
  Names found;
  std::ranges::copy_if(names, std::back_inserter(found),
                       [&](const auto& name) { return match_name(pattern, name).has_value(); });
  if (found.empty()) {
    fail("{}: no {} matches {}; the model has {}", option, noun, quote(pattern),
         join(names, ", ", quote));
  }
  return found;
}

std::map<std::string, std::string> expand_pairs(const std::map<std::string, std::string>& patterns,
                                                const Names& outputs, const Names& inputs,
                                                std::string_view option) {
  std::map<std::string, std::string> pairs;
  for (const auto& pair : patterns) {
    const Names candidates = matching(pair.second, inputs, option, "input");
    for (const std::string& output : matching(pair.first, outputs, option, "output")) {
      const auto input =
          std::ranges::find(candidates, match_name(pair.first, output),
                            [&](const std::string& name) { return match_name(pair.second, name); });
      if (input == candidates.end())
        fail("{}: no input matches {} for the output {}", option, quote(pair.second),
             quote(output));
      if (!pairs.emplace(output, *input).second)
        fail("{}: the output {} is named twice", option, quote(output));
    }
  }
  return pairs;
}

}  // namespace tenon
