#include "cli/samples.h"

#include <strings.h>

#include <filesystem>
#include <set>

#include "cli/npz.h"
#include "support/error.h"

namespace tenon {
namespace fs = std::filesystem;

std::vector<std::map<std::string, Tensor>> read_samples(const std::string& folder) {
  if (!fs::is_directory(folder)) fail("--samples: {} is not a folder of .npz files", folder);
  std::set<fs::path> paths;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    // Names that start with a dot are a file system's own, such as macOS's ._1.npz.
    if (strcasecmp(path.extension().c_str(), ".npz") == 0 &&
        !path.filename().native().starts_with('.'))
      paths.insert(path);
  }
  std::vector<std::map<std::string, Tensor>> samples;
  samples.reserve(paths.size());
  for (const fs::path& path : paths) {
    const auto arrays = in_context(path.string(), [&] { return read_npz(path); });
    samples.emplace_back(arrays.begin(), arrays.end());
  }
  return samples;
}

}  // namespace tenon
