#include "cli/npz.h"

#include <minizip/unzip.h>

#include "cli/npy.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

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

std::string member_name(unzFile archive) {
  std::string name(UINT16_MAX, '\0');
  unz_file_info64 info{};
  unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0);
  return name.substr(0, info.size_filename);
}

}  // namespace

std::vector<std::pair<std::string, Tensor>> read_npz(const std::string& path) {
  const std::unique_ptr<void, decltype(&unzClose)> archive(unzOpen64(path.c_str()), unzClose);
  unz_global_info64 contents{};
  if (archive == nullptr || unzGetGlobalInfo64(archive.get(), &contents) != UNZ_OK)
    fail("cannot read it as a .npz file");
  std::vector<std::pair<std::string, Tensor>> arrays;
  for (ZPOS64_T i = 0; i < contents.number_entry; ++i) {
    if ((i == 0 ? unzGoToFirstFile : unzGoToNextFile)(archive.get()) != UNZ_OK)
      fail("the .npz file is damaged");
    std::string name = member_name(archive.get());
    if (name.ends_with(".npy")) name.resize(name.rfind('.'));
    arrays.emplace_back(
        name, in_context(quote(name), [&] { return parse_npy(read_member(archive.get())); }));
  }
  return arrays;
}

}  // namespace tenon
