// Names in options, in which a `*` stands for any text.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace tenon {

using Names = std::vector<std::string>;

/// Refuses a pattern that matches nothing. `option` and `noun` are for that message.
Names matching(const std::string& pattern, const Names& names, std::string_view option,
               std::string_view noun);

/// From each output to its input. A `*` matches the same text on both sides.
std::map<std::string, std::string> expand_pairs(const std::map<std::string, std::string>& patterns,
                                                const Names& outputs, const Names& inputs,
                                                std::string_view option);

}  // namespace tenon
