#include "support/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <memory>
#include <random>
#include <system_error>
#include <utility>

#include "support/descriptor.h"
#include "support/error.h"
#include "support/fault_guard.h"

namespace tenon {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Ctrl-C and its like wait while one lives, so that they leave no partial file behind.
class HeldSignals {
 public:
  HeldSignals() {
    sigset_t ending;
    sigemptyset(&ending);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&ending, signal);
    pthread_sigmask(SIG_BLOCK, &ending, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

std::span<std::byte> map(std::size_t bytes, int protection, int flags, int fd) {
  if (bytes == 0) return {};
  void* start = mmap(nullptr, bytes, protection, flags, fd, 0);
  if (start == MAP_FAILED) fail_with_errno(fmt::format("map {} bytes of memory", bytes));
  return {static_cast<std::byte*>(start), bytes};
}

/// Where `path` leads, even if nothing is there yet. Its links must not form a cycle.
std::filesystem::path through_links(std::filesystem::path path) {
  while (true) {
    std::error_code is_no_link;
    const std::filesystem::path next = std::filesystem::read_symlink(path, is_no_link);
    if (is_no_link) return path;
    path = path.parent_path() / next;
  }
}

}  // namespace

struct Mapping::Origin {
  Origin(std::string path, const FileVersion& version, std::span<std::byte> bytes)
      : path(std::move(path)), version(version), guard(bytes) {}

  /// Not a descriptor, since a model may have more files than a process can keep open.
  std::string path;
  FileVersion version;
  FaultGuard guard;
};

Mapping::Mapping() = default;
Mapping::Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}
Mapping::Mapping(Mapping&& other) noexcept { *this = std::move(other); }

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  std::swap(origin_, other.origin_);
  return *this;
}

Mapping Mapping::of_file(const std::string& path) { return of_file(Descriptor::for_reading(path)); }

Mapping Mapping::of_file(const Descriptor& file) {
  const FileVersion version = file.settled_version();
  Mapping mapping(map(version.bytes, PROT_READ, MAP_SHARED, file.get()));
  mapping.origin_ = std::make_unique<const Origin>(file.path(), version, mapping.bytes());
  return mapping;
}

Mapping Mapping::anonymous(std::size_t bytes) {
  Mapping mapping(map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1));
  if (bytes >= huge_page) madvise(mapping.data(), bytes, MADV_HUGEPAGE);
  return mapping;
}

Mapping Mapping::reserved(std::size_t bytes) {
  Mapping mapping(
      map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1));
  madvise(mapping.data(), bytes, MADV_NOHUGEPAGE);
  return mapping;
}

Mapping Mapping::copy_of(std::span<const std::byte> bytes) {
  Mapping mapping = anonymous(bytes.size());
  std::ranges::copy(bytes, mapping.data());
  return mapping;
}

Mapping::~Mapping() {
  origin_.reset();  // while the addresses are still this mapping's
  if (!bytes_.empty()) munmap(data(), size());
}

bool Mapping::has_lost_pages() const { return origin_ && origin_->guard.has_faulted(); }

void Mapping::require_unchanged() const {
  if (!origin_) return;
  const std::optional<FileVersion> now = FileVersion::of(origin_->path);
  if (has_lost_pages() || (now && now->was_written_since(origin_->version)))
    fail("the file has changed while it was being read");
}

void Mapping::make_executable() const {
  if (bytes_.empty()) return;
  if (mprotect(data(), size(), PROT_READ | PROT_EXEC) != 0) fail_with_errno("make code executable");
  auto* begin = reinterpret_cast<char*>(data());
  __builtin___clear_cache(begin, begin + size());
}

void drop_pages(std::span<const std::byte> bytes) {
  void* start = const_cast<std::byte*>(bytes.data());
  std::size_t size = bytes.size();
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, start, size) != nullptr)
    madvise(start, size / page * page, MADV_DONTNEED);
}

void replace_file(const std::string& path, std::span<const std::span<const std::byte>> pieces,
                  const std::function<void()>& check, unsigned mode) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_with_errno("write the file");
  // /dev/stdout may lead to a file that has no name left to replace.
  if (exists && (!S_ISREG(old.st_mode) || old.st_nlink == 0)) {
    Descriptor(path, O_WRONLY).write_all(pieces);
    if (check) check();
    return;
  }

  const std::filesystem::path target = through_links(path);
  const std::string temporary =
      target.parent_path() / fmt::format(".tenon-{:08x}.partial", std::random_device{}());
  const HeldSignals held;
  const Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  try {
    if (exists) fchmod(file.get(), old.st_mode & 0777);
    file.write_all(pieces);
    if (check) check();
    if (fsync(file.get()) != 0) fail_with_errno("write the file");
    if (rename(temporary.c_str(), target.c_str()) != 0) fail_with_errno("replace the file");
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

bool is_partial_file(std::string_view name) {
  return name.starts_with(".tenon-") && name.ends_with(".partial");
}

void refuse_lfs_pointer(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("version https://git-lfs.")) {
    fail("this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`");
  }
}

}  // namespace tenon
