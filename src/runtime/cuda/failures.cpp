#include "runtime/cuda/failures.h"

#include <algorithm>

namespace tenon::cuda {

Failures::Failures(const Gpu& gpu) {
  const CurrentContext current(gpu);
  memory_ = new_memory(gpu, MemoryKind::Pinned, (capacity + 1) * sizeof *words_);
  words_ = reinterpret_cast<std::int32_t*>(memory_.get());
  std::fill_n(words_, capacity + 1, 0);
}

void Failures::raise_first() {
  for (std::size_t i = 0; i < unchecked_.size(); ++i) {
    if (words_[i] == 0) continue;
    const std::string& message = unchecked_[i]->errors.at(words_[i] - 1);
    forget();
    throw Error(message);
  }
  unchecked_.clear();
}

void Failures::forget() noexcept {
  std::fill_n(words_, unchecked_.size(), 0);
  unchecked_.clear();
}

}  // namespace tenon::cuda
