// The Hugging Face cache keeps a repository's file as a chain of links:
//
//     CACHE/REPOSITORY/snapshots/REVISION/PATH
//     CACHE/REPOSITORY/blobs/HASH                the file itself, or a link to
//     CACHE/blobs/XX/HASH                        the store that all repositories share
#include "frontends/onnx/external_path.h"

#include <algorithm>

#include "support/error.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

bool lies_under(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(path, error);
  if (error) fail("cannot open the file: {}", error.message());
  return target;
}

bool is_there(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

/// Whether it is a folder CACHE/blobs/XX.
bool is_in_shared_store(const fs::path& folder) {
  const std::string digits = folder.filename();
  const fs::path store = folder.parent_path();
  return digits.size() == 2 && digits.find_first_not_of("0123456789abcdef") == std::string::npos &&
         store.filename() == "blobs" && is_there(store / ".huggingface-shared-blobs");
}

/// Whether `file` is a blob of a snapshot that `folder` lies in.
bool is_blob_for(const fs::path& folder, const fs::path& file) {
  const fs::path blobs = file.parent_path();
  for (fs::path revision = folder; revision.has_relative_path();
       revision = revision.parent_path()) {
    if (revision.parent_path().filename() != "snapshots") continue;
    const fs::path repository = revision.parent_path().parent_path();
    if (blobs == repository / "blobs") return true;
    if (blobs.parent_path() == repository.parent_path() / "blobs" && is_in_shared_store(blobs))
      return true;
  }
  return false;
}

}  // namespace

fs::path external_path(const fs::path& model, const fs::path& location) {
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  fs::path real_folder = fs::canonical(model).parent_path();
  // A model's neighbours there belong to other repositories.
  if (is_in_shared_store(real_folder)) real_folder = folder;

  const fs::path named = (is_there(folder / location) ? folder : real_folder) / location;
  fs::path target = resolved(named);
  if (lies_under(target, folder) || lies_under(target, real_folder)) return target;
  // Only the cache makes its links, so a model can reach no blob that its snapshot lacks.
  if (lies_under(resolved(named.parent_path()), folder) && is_blob_for(folder, target))
    return target;
  fail("it lies outside the model's folder");
}

}  // namespace tenon::onnx
