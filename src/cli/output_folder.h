// The folder that `tenon run` writes. No file of an earlier run stays there to pass for a result of
// this one, and no file that another program wrote is removed.
#pragma once

#include <filesystem>
#include <set>

#include "tenon/runtime.h"

namespace tenon {

/// The tensors of an output, each with what follows the output's name: "" for a tensor, ".0", ".1"
/// and so on for a sequence, and ".keys" and ".values" for maps.
std::vector<std::pair<std::string, Tensor>> parts_of(const Output& output);

class OutputFolder {
 public:
  /// `inputs` are the paths of files that the run reads, which may be an earlier run's results.
  OutputFolder(std::filesystem::path path, const std::vector<std::string>& output_names,
               const std::vector<std::string>& inputs);

  /// Removes what earlier runs wrote for these outputs, except the inputs.
  void clear() const;
  /// Writes all files or none, and prints their paths.
  void write(const Outputs& outputs) const;

 private:
  /// A device and an inode, since a link or a file system that ignores case gives a file two names.
  using FileId = std::pair<std::uint64_t, std::uint64_t>;

  static std::optional<FileId> id_of(const std::filesystem::path& path);
  bool is_named_for_an_output(const std::filesystem::path& file) const;
  /// Returns the files that have such a name, and are not Tenon's.
  std::vector<std::string> remove_all_but(const std::set<FileId>& kept) const;
  /// Returns the paths.
  std::vector<std::string> write(const Output& output, std::set<FileId>& written) const;

  std::filesystem::path path_;
  std::set<std::string> stems_;
  std::set<FileId> inputs_;
};

}  // namespace tenon
