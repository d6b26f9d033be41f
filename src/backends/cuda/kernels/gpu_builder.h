// The typed builder for a GPU kernel, whose source says what one thread does.
//
// The lanes of a `Val` are neighbouring elements that one thread holds. They are not the threads of
// a warp. A load or store moves them together as far as `Ptr::alignment` allows.
#pragma once

#include "backends/cuda/cuda_target.h"
#include "codegen/kernel_builder.h"

namespace tenon {

class GpuBuilder final : public KernelBuilder {
 public:
  static constexpr int usual_threads = 256;

  /// `alignments` has the bytes that each operand's address is a multiple of.
  GpuBuilder(const CudaTarget& gpu, Ints alignments);

  const CudaTarget& gpu() const { return gpu_; }

  /// In a block: a power of two. It can be set until `thread` is first called.
  int threads() const { return threads_; }
  void set_threads(int threads) { threads_ = threads; }
  /// Has the driver leave registers for this many blocks on a multiprocessor, and no more than
  /// that.
  void set_resident_blocks(int blocks) { resident_blocks_ = blocks; }
  /// The blocks in a cluster. They take neighbouring tiles, so the tiles must be a multiple of it.
  int cluster() const { return cluster_; }
  void set_cluster(int blocks) { cluster_ = blocks; }
  /// Its number in the block.
  Val thread();
  /// How many blocks the launch has.
  Val blocks();
  /// Runs the tiles that fall to this block. All its threads see the same tile.
  void for_each_tile(const std::function<void(Val)>& body);

  /// The start of the block's shared memory, of which the kernel will use at least `bytes`.
  Ptr shared(int64_t bytes, DType dtype);
  int shared_bytes() const { return shared_bytes_; }
  /// Waits for all threads of the block, and orders their accesses to memory.
  void barrier();

  /// One instruction that LLVM has no name for. `$0` and so on are the results and then the
  /// arguments, which are scalars of 32 or 64 bits, or addresses. LLVM moves no access past it.
  std::vector<Val> instruction(const std::string& text, const std::vector<DType>& results = {},
                               const std::vector<LLVMValueRef>& arguments = {});

  /// The block's number, which is also that of its first tile.
  Val begin() override;
  Val end() override;
  Ptr scratch(DType dtype) override;
  Ptr operand(int slot, DType dtype) override;
  Val call_table(MathFunction function, const Val& x, const Val& y) override;
  KernelModule finish() override;

  LLVMValueRef load_bits(const Ptr& from, int lanes, const Mask& mask) override;
  void store_bits(const Ptr& to, const Val& bits, const Mask& mask) override;
  LLVMValueRef gather_bits(const Ptr& from, const Val& offsets, const Mask& mask) override;
  void scatter_bits(const Ptr& to, const Val& offsets, const Val& bits, const Mask& mask) override;

 private:
  Val size_argument(int64_t index) override;
  void leave(int status) override;
  Val special_register(const char* name);
  /// Emitted where the builder stands.
  Val record_word(int64_t index);
  Ptr global_at(const Val& address, DType dtype);

  const CudaTarget& gpu_;
  Ints alignments_;
  int threads_ = usual_threads;
  std::optional<int> resident_blocks_;
  std::optional<Val> thread_in_tile_;
  int cluster_ = 1;
  int shared_bytes_ = 0;
  LLVMValueRef shared_ = nullptr;
};

/// "{$2, $3}", for the text of an instruction.
std::string register_list(int first, int count);

}  // namespace tenon
