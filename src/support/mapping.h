// Memory that comes straight from the kernel, and writing the files that others may have mapped.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace tenon {

class Descriptor;

class Mapping {
 public:
  Mapping();
  /// Read-only, and shared with every other process that maps the file. A write to the file shows
  /// in it, so a reader ends with `require_unchanged`.
  static Mapping of_file(const std::string& path);
  static Mapping of_file(const Descriptor& file);
  /// Zeroed and writable. Large mappings ask for huge pages.
  static Mapping anonymous(std::size_t bytes);
  /// The same, but only the small pages that are touched take memory, or count against it.
  static Mapping reserved(std::size_t bytes);
  static Mapping copy_of(std::span<const std::byte> bytes);

  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }

  bool is_of_file() const { return origin_ != nullptr; }
  /// Whether a read has met a page that the file no longer had. All is zeros from then on.
  bool has_lost_pages() const;
  /// Fails if the file at its path has been written to since it was mapped.
  void require_unchanged() const;

  /// Turns anonymous pages into read-only code.
  void make_executable() const;

 private:
  struct Origin;

  explicit Mapping(std::span<std::byte> bytes);

  std::span<std::byte> bytes_;
  std::unique_ptr<const Origin> origin_;
};

/// Gives back the pages that lie wholly inside. A file's are read again, and others become zeros.
void drop_pages(std::span<const std::byte> bytes);

/// Writes beside `path` and renames, so that a failure, or a process that has the old file mapped,
/// sees no partial file. A link is followed, and a device or pipe is simply written to.
/// `check` is called when all is written, and may throw. `mode` is for a new file.
void replace_file(const std::string& path, std::span<const std::span<const std::byte>> pieces,
                  const std::function<void()>& check = {}, unsigned mode = 0666);
/// Whether `replace_file` gives such names to the files that it is writing.
bool is_partial_file(std::string_view name);

/// Refuses the text stub that a Git clone holds in place of a large file.
void refuse_lfs_pointer(std::span<const std::byte> bytes);

}  // namespace tenon
