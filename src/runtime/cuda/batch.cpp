#include "runtime/cuda/batch.h"

#include "format/cuda_abi.h"

namespace tenon::cuda {

void Batch::add(const Launch& launch, const std::int32_t* status) {
  static_assert(sizeof(KernelRecord) == 2 * sizeof(int64_t));
  if (entries.empty()) position = launch.position;
  const std::size_t start = records.size();
  entries.push_back({&launch.step, launch.tiles, start});
  records.resize(start + 2 + launch.step.operands.size() + launch.step.sizes.size());
  int64_t* word = &records[start];
  *word++ = launch.tiles;
  *word++ = reinterpret_cast<int64_t>(status);
  for (void* operand : launch.operands) *word++ = reinterpret_cast<int64_t>(operand);
  for (const int64_t size : launch.sizes) *word++ = size;
}

void Batch::clear() noexcept {
  entries.clear();
  records.clear();
  marks.clear();
}

}  // namespace tenon::cuda
