// Memory that comes straight from the kernel, and writing the files that others may have mapped.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>

namespace tenon {

class Mapping {
 public:
  Mapping() = default;
  /// Read-only, and shared with every other process that maps the file.
  static Mapping of_file(const std::string& path);
  /// Zeroed and writable. Large mappings ask for huge pages.
  static Mapping anonymous(std::size_t bytes);
  static Mapping copy_of(std::span<const std::byte> bytes);

  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }

  /// Turns anonymous pages into read-only code.
  void make_executable() const;

 private:
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}
  std::span<std::byte> bytes_;
};

/// Gives back the pages that lie wholly inside. A file's are read again, and others become zeros.
void drop_pages(std::span<const std::byte> bytes);

/// Writes beside `path` and renames, so that a failure, or a process that has the old file mapped,
/// sees no partial file. A link is followed, and a device or pipe is simply written to.
/// `mode` is for a new file.
void replace_file(const std::string& path, std::span<const std::span<const std::byte>> pieces,
                  unsigned mode = 0666);
/// Whether `replace_file` gives such names to the files that it is writing.
bool is_partial_file(std::string_view name);

/// Refuses the text stub that a Git clone holds in place of a large file.
void refuse_lfs_pointer(std::span<const std::byte> bytes);

}  // namespace tenon
