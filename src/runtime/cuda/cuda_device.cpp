#include "runtime/cuda/cuda_device.h"

#include <cstring>

#include "format/cuda_abi.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::cuda {
namespace {

/// A buffer that grows cuts a batch in two, at places that seldom come again.
constexpr std::size_t most_caches = 1024;

/// `CU_STREAM_PER_THREAD`, which is another stream on each thread.
bool is_per_thread(StreamHandle stream) { return reinterpret_cast<std::uintptr_t>(stream) == 2; }

std::span<std::byte> bytes_under(const TensorView& dense) {
  return {static_cast<std::byte*>(dense.data),
          static_cast<std::size_t>(byte_count(dense.dtype, dense.shape))};
}

}  // namespace

CudaDevice::CudaDevice(std::shared_ptr<const Program> program)
    : Device({.location = {Location::Kind::Cuda, program->gpu().ordinal},
              .alignment = cuda_buffer_alignment,
              .reads_file = program->has_host_steps()}),
      program_(std::move(program)),
      gpu_(program_->gpu()),
      driver_(gpu_.driver),
      own_pool_(std::make_shared<Pool>(gpu_, MemoryKind::Device, Pool::Reuse::AtOnce)),
      pinned_pool_(std::make_shared<Pool>(gpu_, MemoryKind::Pinned, Pool::Reuse::AtOnce)),
      result_pool_(std::make_shared<Pool>(gpu_, MemoryKind::Device, Pool::Reuse::AfterDrain)),
      transfers_(gpu_),
      failures_(gpu_),
      launcher_(*program_) {
  const CurrentContext current(gpu_);
  own_stream_ = new_stream(gpu_);
  end_of_queue_ = new_event(gpu_, EventFlags::Untimed);
}

CudaDevice::~CudaDevice() {
  clean_up(gpu_, [&] {
    if (is_busy_) gpu_.drain();
    result_pool_->free_idle();  // the caller's tensors may keep the pool for long
  });
}

void CudaDevice::set_stream(std::uintptr_t stream) {
  callers_stream_ = reinterpret_cast<StreamHandle>(stream);
}

void CudaDevice::enter(bool has_callers_memory) {
  context_.emplace(gpu_);
  try {
    move_queue_to(has_callers_memory ? callers_stream_ : own_stream_.get());
  } catch (...) {
    context_.reset();
    throw;
  }
}

void CudaDevice::move_queue_to(StreamHandle stream) {
  if (stream != nullptr && stream != own_stream_.get()) {
    CaptureStatus status{};
    driver_.capture_status(stream, &status);
    if (status != CaptureStatus::None)
      fail("the session's stream is being captured, and a run cannot be part of another graph");
  }
  if (is_busy_ && (stream != stream_ || is_per_thread(stream))) {
    if (stream_ == nullptr) driver_.record_event(end_of_queue_.get(), stream_);
    driver_.wait_for_event(stream, end_of_queue_.get(), 0);
  }
  stream_ = stream;
}

void CudaDevice::leave() noexcept {
  // Only a failure leaves any of these behind.
  batch_.clear();
  transfers_.abandon();
  if (failures_.are_possible()) {
    driver_.synchronize_stream.attempt(stream_);
    failures_.forget();
  }
  // The caller may destroy its stream after this. The legacy one lasts, so its event can wait.
  if (is_busy_ && stream_ != nullptr) driver_.record_event.attempt(end_of_queue_.get(), stream_);
  context_.reset();
}

void CudaDevice::end_run() noexcept {
  batch_.clear();
  clean_up(gpu_, [&] {
    for (Pool* pool : {own_pool_.get(), pinned_pool_.get(), result_pool_.get()}) pool->end_run();
  });
}

void CudaDevice::launch(const Launch& launch) {
  if (failures_.is_full()) wait();
  batch_.add(launch, failures_.status_for(launch));
}

void CudaDevice::submit() {
  if (batch_.empty()) return;
  is_busy_ = true;
  if (batch_.entries.empty()) {
    launcher_.launch(batch_, {}, nullptr, stream_);
  } else {
    cache_for_batch().submit(batch_, launcher_, transfers_, stream_);
  }
  batch_.clear();
}

GraphCache& CudaDevice::cache_for_batch() {
  const std::pair key(batch_.entries[0].step, batch_.entries.size());
  if (const auto found = caches_.find(key); found != caches_.end()) return found->second;
  if (caches_.size() == most_caches) caches_.clear();
  const auto bytes = static_cast<int64_t>(std::span(batch_.records).size_bytes());
  return caches_.try_emplace(key, *program_, take(*own_pool_, bytes)).first->second;
}

StreamHandle CudaDevice::queue() {
  submit();
  is_busy_ = true;
  return stream_;
}

void CudaDevice::wait() {
  submit();
  if (!is_busy_) return;
  driver_.synchronize_stream(stream_);
  is_busy_ = false;
  failures_.raise_first();
  transfers_.deliver();
}

void CudaDevice::finish() {
  submit();
  if (failures_.are_possible() || transfers_.has_deliveries()) wait();
}

Event CudaDevice::record() {
  if (timers_used_ == timers_.size()) timers_.push_back(new_event(gpu_, EventFlags::Timed));
  batch_.marks.push_back({batch_.entries.size(), timers_[timers_used_].get()});
  return static_cast<Event>(timers_used_++);
}

double CudaDevice::seconds_between(Event earlier, Event later) const {
  float milliseconds = 0;
  driver_.milliseconds_between(&milliseconds, timers_[static_cast<std::size_t>(earlier)].get(),
                               timers_[static_cast<std::size_t>(later)].get());
  return milliseconds / 1e3;
}

std::shared_ptr<std::byte> CudaDevice::take(Pool& pool, int64_t bytes) {
  return pool.take(bytes, [this] {
    for (Pool* other : {own_pool_.get(), pinned_pool_.get(), result_pool_.get()})
      other->free_idle();
  });
}

std::shared_ptr<std::byte> CudaDevice::allocate(int64_t bytes) {
  std::shared_ptr<std::byte> memory = take(*own_pool_, bytes);
  is_busy_ = true;
  driver_.fill(memory.get(), 0, bytes, stream_);  // ahead of the batch, which stays in one piece
  return memory;
}

std::shared_ptr<std::byte> CudaDevice::allocate_result(int64_t bytes, std::string_view name) try {
  return take(*result_pool_, bytes);
} catch (const Error& error) {
  fail("output {}: {}", quote(name), error.what());
}

std::shared_ptr<std::byte> CudaDevice::HostMemory::allocate(int64_t bytes) {
  device_.wait();  // for the last user of the block
  std::shared_ptr<std::byte> memory = device_.take(*device_.pinned_pool_, bytes);
  std::memset(memory.get(), 0, bytes);
  return memory;
}

void CudaDevice::HostMemory::copy(std::span<const std::byte> from, std::byte* to) {
  device_.wait();
  std::ranges::copy(from, to);
}

void CudaDevice::copy(std::span<const std::byte> from, std::byte* to) {
  if (!from.empty()) driver_.copy(to, from.data(), from.size(), queue());
}

void CudaDevice::copy(const TensorView& from, const TensorView& to) {
  if (byte_count(from.dtype, from.shape) == 0) return;
  if (from.location.is_host())
    return to.location.is_host() ? copy_elements(from, to) : upload(from, to);
  return to.location.is_host() ? download(from, to) : copy_within(from, to);
}

Tensor CudaDevice::temporary_like(const TensorView& view) {
  const std::shared_ptr<std::byte> memory = take(*own_pool_, byte_count(view.dtype, view.shape));
  return {view.dtype, view.shape, memory.get(), memory, location};
}

void CudaDevice::upload(const TensorView& from, const TensorView& to) {
  if (!from.is_dense()) return upload(Tensor::copy_of(from).view(), to);
  if (to.is_dense()) return transfers_.upload(bytes_under(from), bytes_under(to).data(), queue());
  const Tensor dense = temporary_like(from);
  upload(from, dense.view());
  copy_within(dense.view(), to);
}

void CudaDevice::download(const TensorView& from, const TensorView& to) {
  if (!from.is_dense()) {
    const Tensor dense = temporary_like(from);
    copy_within(from, dense.view());
    download(dense.view(), to);
  } else if (!to.is_dense()) {
    const Tensor dense(to.dtype, to.shape);
    download(from, dense.view());
    wait();
    copy_elements(dense.view(), to);
  } else {
    transfers_.download(bytes_under(from).data(), bytes_under(to), queue());
  }
}

void CudaDevice::copy_within(const TensorView& from, const TensorView& to) {
  if (from.is_dense() && to.is_dense()) return copy(bytes_under(from), bytes_under(to).data());
  if (!strided_copy_) strided_copy_.emplace(gpu_);
  const StreamHandle stream = queue();
  const std::vector<int64_t> record = StridedCopy::record_for(from, to);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(record));
  const std::shared_ptr<std::byte> uploaded = take(*own_pool_, std::ssize(bytes));
  transfers_.upload(bytes, uploaded.get(), stream);
  strided_copy_->launch(record, uploaded.get(), stream);
}

}  // namespace tenon::cuda
