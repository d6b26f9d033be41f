// A shared library's pages are those of its file, so writing the file changes code that is running.
#pragma once

#include <string>

namespace tenon {

/// Replaces the pages of a library from `dlopen` with copies, for as long as the process lasts.
void detach_from_file(void* library, const std::string& path);

}  // namespace tenon
