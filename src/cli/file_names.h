// The names and the folders of files that hold a model's values.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace tenon {

/// File systems allow names of 255 bytes.
inline constexpr std::size_t max_name_bytes = 255;

/// Keeps a name from the model inside the folder. With % escaped too, no two names meet.
std::string escaped(std::string_view name, std::size_t max_bytes = SIZE_MAX);
/// For a name that is too long, or whose file is taken. No escaped name has "%~" in it.
std::string hashed(std::string_view name);

void make_folder(const std::filesystem::path& path);

}  // namespace tenon
