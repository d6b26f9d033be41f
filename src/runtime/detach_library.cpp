#include "runtime/detach_library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>
#include <vector>

#include "support/descriptor.h"
#include "support/error.h"
#include "tenon/support/arithmetic.h"

namespace tenon {
namespace {

using Segment = ElfW(Phdr);

std::vector<Segment> segments_of(const link_map& library) {
  struct Search {
    const link_map& library;
    std::span<const Segment> found;
  } search{library};
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* context) {
    auto& [library, found] = *static_cast<Search*>(context);
    if (info->dlpi_addr == library.l_addr) found = {info->dlpi_phdr, info->dlpi_phnum};
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return {search.found.begin(), search.found.end()};
}

int protection_of(const Segment& segment) {
  return PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

/// Not `memcpy`: AddressSanitizer would object to reading the gaps between a library's variables.
[[gnu::no_sanitize_address]] void copy_words(const std::uint64_t* from, volatile std::uint64_t* to,
                                             std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) to[i] = from[i];
}

/// In one move, so that the addresses never lack their contents. Writing to the pages would not do,
/// since truncating a file takes away even the private copies of its pages.
void replace_with_copy(char* start, std::size_t bytes, int protection) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail_with_errno("copy its code");
  copy_words(reinterpret_cast<const std::uint64_t*>(start), static_cast<std::uint64_t*>(pages),
             bytes / sizeof(std::uint64_t));
  if (mprotect(pages, bytes, protection) != 0 ||
      mremap(pages, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
    munmap(pages, bytes);
    fail_with_errno("copy its code");
  }
  __builtin___clear_cache(start, start + bytes);
}

}  // namespace

void detach_from_file(void* library, const std::string& path) {
  // dlopen knows a library by its inode, whose number must therefore not pass to another file.
  static auto& kept_open = *new std::vector<Descriptor>;
  kept_open.push_back(Descriptor::for_reading(path));

  const link_map* loaded = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, &loaded) != 0) fail("{}", dlerror());
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  // The loader's order: all segments, and then the part that is read-only once it is relocated.
  for (const unsigned type : {PT_LOAD, PT_GNU_RELRO}) {
    for (const Segment& segment : segments_of(*loaded)) {
      if (segment.p_type != type) continue;
      const auto first = static_cast<std::int64_t>(loaded->l_addr + segment.p_vaddr);
      const std::int64_t begin = first / page * page;
      const std::int64_t end = first + static_cast<std::int64_t>(segment.p_memsz);
      auto* start = reinterpret_cast<char*>(begin);
      if (type == PT_LOAD) {
        replace_with_copy(start, round_up(end, page) - begin, protection_of(segment));
      } else {
        mprotect(start, end / page * page - begin, PROT_READ);
      }
    }
  }
}

}  // namespace tenon
