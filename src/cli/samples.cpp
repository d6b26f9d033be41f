#include "cli/samples.h"

#include <minizip/unzip.h>
#include <strings.h>

#include <filesystem>
#include <set>

#include "cli/npy.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

/// It grows with what is really there, whatever size the archive claims.
std::vector<std::byte> read_member(unzFile archive) {
  constexpr unsigned chunk = 1 << 20;
  std::vector<std::byte> bytes;
  int count = unzOpenCurrentFile(archive) == UNZ_OK ? 1 : -1;
  while (count > 0) {
    const std::size_t before = bytes.size();
    bytes.resize(before + chunk);
    count = unzReadCurrentFile(archive, &bytes[before], chunk);
    bytes.resize(before + std::max(count, 0));
  }
  if (count < 0 || unzCloseCurrentFile(archive) != UNZ_OK) fail("it is damaged");
  return bytes;
}

std::map<std::string, Tensor> read_npz(const fs::path& path) {
  const std::unique_ptr<void, decltype(&unzClose)> archive(unzOpen64(path.c_str()), unzClose);
  if (archive == nullptr) fail("cannot read the sample as a .npz file");
  std::map<std::string, Tensor> arrays;
  for (int status = unzGoToFirstFile(archive.get()); status == UNZ_OK;
       status = unzGoToNextFile(archive.get())) {
    std::string name(UINT16_MAX, '\0');
    unz_file_info64 info{};
    unzGetCurrentFileInfo64(archive.get(), &info, name.data(), name.size(), nullptr, 0, nullptr, 0);
    name.resize(info.size_filename);
    if (name.ends_with(".npy")) name.resize(name.rfind('.'));
    arrays[name] = in_context(quote(name), [&] { return parse_npy(read_member(archive.get())); });
  }
  return arrays;
}

}  // namespace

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
  for (const fs::path& path : paths)
    samples.push_back(in_context(path.string(), [&] { return read_npz(path); }));
  return samples;
}

}  // namespace tenon
