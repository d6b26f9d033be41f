#include "support/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <system_error>
#include <utility>

#include "support/error.h"

namespace tenon {
namespace {

std::int64_t nanoseconds(const timespec& time) {
  // Unsigned, since a file may claim any time.
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
                                   time.tv_nsec);
}

FileVersion version_in(const struct stat& status) {
  return {status.st_dev, status.st_ino, status.st_size, nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

struct stat status_of(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) fail_with_errno("read the file");
  return status;
}

}  // namespace

void fail_with_errno(std::string_view action) {
  fail("cannot {}: {}", action, std::generic_category().message(errno));
}

std::optional<FileVersion> FileVersion::of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(version_in(status)) : std::nullopt;
}

bool FileVersion::was_written_since(const FileVersion& earlier) const {
  return device == earlier.device && inode == earlier.inode &&
         (bytes != earlier.bytes || written != earlier.written);
}

Descriptor::Descriptor(std::string path, int flags, unsigned mode)
    : path_(std::move(path)), fd_(open(path_.c_str(), flags | O_CLOEXEC, mode)) {
  if (fd_ < 0) fail_with_errno((flags & O_WRONLY) != 0 ? "write the file" : "open the file");
}

Descriptor Descriptor::for_reading(const std::string& path) {
  Descriptor file(path, O_RDONLY | O_NONBLOCK);
  if (!S_ISREG(status_of(file.fd_).st_mode)) fail("not a regular file");
  return file;
}

Descriptor::Descriptor(Descriptor&& other) noexcept
    : path_(std::move(other.path_)), fd_(std::exchange(other.fd_, -1)) {}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

FileVersion Descriptor::version() const { return version_in(status_of(fd_)); }

FileVersion Descriptor::settled_version() const {
  // Files take their times from a clock that moves once in a tick of the kernel.
  timespec tick{};
  clock_getres(CLOCK_REALTIME_COARSE, &tick);
  const FileVersion found = version();
  while (true) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    const std::int64_t lead = found.changed - nanoseconds(now);
    // A time that lies further ahead comes from another machine's clock.
    if (lead < 0 || lead > 2 * nanoseconds(tick)) return found;
    usleep(500);
  }
}

void Descriptor::write_all(std::span<const std::span<const std::byte>> pieces) const {
  for (std::span<const std::byte> rest : pieces) {
    while (!rest.empty()) {
      const ssize_t written = write(fd_, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) fail_with_errno("write the file");
      rest = rest.subspan(std::max<ssize_t>(written, 0));
    }
  }
}

}  // namespace tenon
