#include "compiler/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>

#include "backends/backend.h"
#include "compiler/options.h"
#include "runtime/loaded_model.h"
#include "support/error.h"
#include "support/mapping.h"
#include "support/text.h"

namespace tenon {

/// Defined in a file that cmake/BuildId.cmake writes.
const char* build_id();

namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t default_megabytes = 8192;
constexpr std::size_t key_length = 64;
/// No write takes this long, so its process has died.
constexpr std::chrono::hours abandoned_after{1};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// 0 if the cache is switched off.
std::uintmax_t capacity_bytes() {
  if (variable("TENON_CACHE") == "0") return 0;
  const std::string text = variable("TENON_CACHE_MEGABYTES");
  if (text.empty()) return default_megabytes << 20;
  std::uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || *end != '\0')
    fail("TENON_CACHE_MEGABYTES is {}, which is not a whole number", quote(text));
  return std::uintmax_t{megabytes} << 20;
}

fs::path folder_name() {
  if (const fs::path given = variable("TENON_CACHE_DIR"); !given.empty()) return given;
  if (const fs::path base = variable("XDG_CACHE_HOME"); base.is_absolute())
    return base / "tenon" / "compiled";
  const fs::path home = variable("HOME");
  return home.is_absolute() ? home / ".cache" / "tenon" / "compiled" : fs::path();
}

/// Entries are executable code, so nobody else may have had a way to write them.
bool is_private(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<fs::path> open_folder() {
  const fs::path folder = (folder_name() / "").parent_path();
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  return is_private(folder) ? std::optional(folder) : std::nullopt;
}

/// Nothing if external data is missing, which the compile then reports if it needs it.
std::optional<std::string> key_of(const AddSources& add_sources, const Options& options) try {
  Digest digest;
  digest.add(build_id());
  for (const auto& backend : backends_for(options.target)) digest.add(backend->description());
  add_options(digest, options);
  add_sources(digest);
  return digest.hex();
} catch (const Error&) {
  return std::nullopt;
}

std::optional<Model> find(const fs::path& entry, const Options& options) try {
  if (!is_private(entry)) return std::nullopt;
  // The time of access marks its use. The time of writing tells those who run it of a change.
  const std::array<timespec, 2> times{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  utimensat(AT_FDCWD, entry.c_str(), times.data(), 0);
  // Left to each rank's first run, damage would show too late to compile again.
  return Model(std::make_shared<const LoadedModel>(ModelImage::of_file(entry), Checksums::Verify,
                                                   options.threads, options.plugins));
} catch (const Error&) {
  return std::nullopt;
}

std::chrono::system_clock::time_point time_at(const timespec& time) {
  return std::chrono::system_clock::from_time_t(time.tv_sec) +
         std::chrono::nanoseconds(time.tv_nsec);
}

/// Removes the entries that were used longest ago. It touches no file that it did not name.
void evict(const fs::path& folder, std::uintmax_t room) {
  using std::chrono::system_clock;
  std::vector<std::tuple<system_clock::time_point, std::uintmax_t, fs::path>> entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    struct stat status{};
    if (stat(entry.path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const system_clock::time_point used =
        std::max(time_at(status.st_atim), time_at(status.st_mtim));
    if (name.find_first_not_of("0123456789abcdef") == key_length &&
        name.substr(key_length) == ".tenon") {
      entries.emplace_back(used, status.st_size, entry.path());
    } else if (is_partial_file(name) && used + abandoned_after < system_clock::now()) {
      fs::remove(entry.path(), error);
    }
  }
  std::ranges::sort(entries, std::greater());
  std::uintmax_t total = 0;
  for (const auto& [used, bytes, path] : entries) {
    if ((total += bytes) > room) fs::remove(path, error);
  }
}

void store(const fs::path& entry, const Model& model, std::uintmax_t capacity) try {
  const std::span<const std::byte> bytes = model.bytes();
  if (bytes.size() > capacity) return;
  evict(entry.parent_path(), capacity - bytes.size());
  std::error_code ignored;
  fs::remove(entry, ignored);
  replace_file(entry, {&bytes, 1}, {}, S_IRUSR | S_IWUSR);
} catch (const std::runtime_error&) {
  return;  // a full disk, or a folder that cannot be written
}

}  // namespace

Model compile_through_cache(const AddSources& add_sources, const Options& options,
                            const std::function<Model()>& compile) {
  const std::uintmax_t capacity = capacity_bytes();
  const std::optional<fs::path> folder = capacity > 0 ? open_folder() : std::nullopt;
  const std::optional<std::string> key = folder ? key_of(add_sources, options) : std::nullopt;
  if (!key) return compile();
  const fs::path entry = *folder / (*key + ".tenon");
  if (std::optional<Model> found = find(entry, options)) return *std::move(found);
  const Model model = compile();
  store(entry, model, capacity);
  return model;
}

}  // namespace tenon
