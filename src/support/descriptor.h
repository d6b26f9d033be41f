// An open file, and what tells whether a file has changed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace tenon {

/// Fails with "cannot ACTION", and the reason that `errno` gives.
[[noreturn]] void fail_with_errno(std::string_view action);

/// Linux sets a file's times before it changes the bytes. So whoever reads the same version before
/// and after using a file has seen no part of a write that began in between.
struct FileVersion {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::int64_t bytes = 0;
  /// When it was last written, in nanoseconds. A program can set this back, as `cp -p` does.
  std::int64_t written = 0;
  /// The same, except that no program can set it, and that a `rename` or `chmod` moves it too.
  std::int64_t changed = 0;

  /// Nothing if there is no such file.
  static std::optional<FileVersion> of(const std::string& path);

  /// Whether this is a later version of the same file, and was written to in between.
  bool was_written_since(const FileVersion& earlier) const;
  bool operator==(const FileVersion&) const = default;
};

class Descriptor {
 public:
  /// The arguments are those of `open`.
  Descriptor(std::string path, int flags, unsigned mode = 0);
  /// Refuses anything but a regular file.
  static Descriptor for_reading(const std::string& path);

  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  int get() const { return fd_; }
  const std::string& path() const { return path_; }
  FileVersion version() const;
  /// The same, but if the file has only just changed, it waits until another change would have
  /// another time.
  FileVersion settled_version() const;

  void write_all(std::span<const std::span<const std::byte>> pieces) const;

 private:
  std::string path_;
  int fd_;
};

}  // namespace tenon
