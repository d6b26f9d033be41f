// What the graphs of a .tenon file share: its bytes, and the code for the target that runs here.
#pragma once

#include "runtime/model_image.h"
#include "runtime/target_choice.h"

namespace tenon {

struct LoadedFile {
  /// With 0 `threads`, it uses the CPUs that affinity and the cgroup quota allow.
  LoadedFile(ModelImage image, Checksums checksums, int threads, std::vector<std::string> plugins);
  LoadedFile(const LoadedFile&) = delete;
  LoadedFile& operator=(const LoadedFile&) = delete;

  ModelImage image;
  int threads;
  /// If so, ranks with the same CPUs divide them.
  bool has_default_threads;
  Checksums checksums;
  std::vector<std::string> plugins;
  FileContents contents;
  TargetChoice choice;
  /// Executable if it is for the CPU.
  Mapping code;
};

}  // namespace tenon
