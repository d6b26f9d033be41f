// The bytes of a .tenon file in memory.
//
// A large file stays mapped, so that processes share its pages and a page that no run reads is
// never resident. The price is that a write to the file changes the weights under a running model.
// So each use of the bytes lies between `begin_reading` and `end_reading`, which fail if that has
// happened.
#pragma once

#include <atomic>

#include "format/file.h"
#include "support/descriptor.h"

namespace tenon {

class ModelImage {
 public:
  /// Takes memory that nothing else writes.
  explicit ModelImage(Mapping own) : mapping_(std::move(own)) {}
  static ModelImage of_file(const std::string& path);

  /// `read_file`. It comes before any other use.
  FileContents read_contents(Checksums checksums, int threads);

  const Mapping& mapping() const { return mapping_; }
  /// Whether a file of this size stays mapped. A smaller one is copied, and so cannot change.
  bool is_large() const;

  /// Fails unless the bytes are those that were loaded. It costs one `fstat`, except that the first
  /// call after anything has happened to the file compares its checksums again.
  FileVersion begin_reading() const;
  /// Fails if the bytes may have been others at any time since `begun`.
  void end_reading(const FileVersion& begun) const;

 private:
  struct Source {
    explicit Source(Descriptor file) : file(std::move(file)) {}

    Descriptor file;
    /// A hash of the last version that was found whole. It needs no lock, which `fork` could copy.
    std::atomic<std::uint64_t> verified = 0;
  };

  [[noreturn]] void refuse() const;

  Mapping mapping_;
  /// Null unless the file is mapped.
  std::unique_ptr<Source> source_;
  std::uint64_t identity_ = 0;
  int threads_ = 1;
};

}  // namespace tenon
