// What the command hands to `tenon-language`, the script that the Python package installs beside
// it.
#pragma once

#include <span>
#include <string>

namespace tenon {

/// Replaces this process with the script. The arguments start with the subcommand.
[[noreturn]] void become_language_script(std::span<char* const> arguments);

/// Whether this is no file, and has the form OWNER/NAME of a model on the Hugging Face hub.
bool is_hub_name(const std::string& model);
/// The model's own name, without its owner, its revision or the choice of a file.
std::string short_hub_name(const std::string& model);
/// The path of the model, which is downloaded unless it was before.
std::string fetch_from_hub(const std::string& model);

}  // namespace tenon
