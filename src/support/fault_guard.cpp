#include "support/fault_guard.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>

namespace tenon {

/// A signal handler can take no lock, so entries form a list that only grows, and are reused.
struct FaultGuard::Entry {
  std::atomic<bool> is_taken = true;
  /// It is set last and cleared first, and is null while the entry guards nothing.
  std::atomic<std::byte*> start = nullptr;
  std::atomic<std::size_t> bytes = 0;
  std::atomic<bool> has_faulted = false;
  Entry* next = nullptr;
};

namespace {

using Entry = FaultGuard::Entry;

std::atomic<Entry*> entries = nullptr;
struct sigaction earlier_action;

Entry& take_entry() {
  for (Entry* entry = entries; entry != nullptr; entry = entry->next) {
    if (!entry->is_taken.exchange(true)) return *entry;
  }
  auto* entry = new Entry{.next = entries};
  while (!entries.compare_exchange_weak(entry->next, entry)) {
  }
  return *entry;
}

/// False if no guarded mapping holds the address.
bool zero_mapping_at(const void* address) {
  for (Entry* entry = entries; entry != nullptr; entry = entry->next) {
    std::byte* start = entry->start;
    const std::size_t bytes = entry->bytes;
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
    if (start == nullptr || offset >= bytes || start != entry->start) continue;
    entry->has_faulted = true;
    return mmap(start, bytes, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == start;
  }
  return false;
}

void pass_on(int signal, siginfo_t* info, void* context) {
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    sigaction(signal, &earlier_action, nullptr);
    raise(signal);
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(signal, info, context);
  } else {
    earlier_action.sa_handler(signal);
  }
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  if (info->si_code != BUS_ADRERR || !zero_mapping_at(info->si_addr))
    pass_on(signal, info, context);
  errno = saved_errno;
}

bool install_handler() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return sigaction(SIGBUS, &action, &earlier_action) == 0;
}

}  // namespace

FaultGuard::FaultGuard(std::span<std::byte> mapping) : entry_(take_entry()) {
  [[maybe_unused]] static const bool is_installed = install_handler();
  entry_.has_faulted = false;
  entry_.bytes = mapping.size();
  entry_.start = mapping.data();
}

FaultGuard::~FaultGuard() {
  entry_.start = nullptr;
  entry_.is_taken = false;
}

bool FaultGuard::has_faulted() const { return entry_.has_faulted; }

}  // namespace tenon
