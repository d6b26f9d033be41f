// What `tenon run` does with the results of steps: `--dump-values` and `--find-nan`.
#pragma once

#include <filesystem>
#include <set>

#include "cli/feed.h"

namespace tenon {

/// Gets NAME.npy for each result, or NAME%@2.npy for the third iteration of a loop. One that has
/// no name in the model is %step7.npy, and a name that comes again is NAME%#2.npy. No escaped name
/// has such a %.
class ValueFolder {
 public:
  /// `inputs` are the paths of files that the run reads, which it refuses to replace.
  ValueFolder(std::filesystem::path path, std::vector<std::string> inputs);

  void write(const StepValue& result);
  /// Removes what earlier runs wrote under those marks, such as the iterations of a longer loop.
  void finish() const;

 private:
  bool is_input(const std::filesystem::path& file) const;

  std::filesystem::path path_;
  std::vector<std::string> inputs_;
  std::map<std::string, int> counts_;  // by stem
  std::set<std::string> written_;
};

class NanFinder {
 public:
  explicit NanFinder(const Feed& feed) : feed_(feed) {}

  /// Prints the first result that holds a NaN or an infinity at once, since the run may yet fail.
  void look_at(const StepValue& result);
  bool has_found() const { return has_found_; }

 private:
  const Feed& feed_;
  bool has_found_ = false;
};

}  // namespace tenon
