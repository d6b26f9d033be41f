// Kernels in CUDA C++. nvcc's PTX for them tests the interpreter on code that Tenon did not make.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

// c[m,n] = a[m,k] b[k,n], by one warp for each 16 by 16 tile.
template <class T>
__device__ void wmma_product(const T* a, const T* b, float* c, int n, int k) {
  using namespace nvcuda::wmma;
  const int row = blockIdx.x / (n / 16) * 16, column = blockIdx.x % (n / 16) * 16;
  fragment<matrix_a, 16, 16, 16, T, row_major> left;
  fragment<matrix_b, 16, 16, 16, T, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sums;
  fill_fragment(sums, 0);
  for (int i = 0; i < k; i += 16) {
    load_matrix_sync(left, a + row * k + i, k);
    load_matrix_sync(right, b + i * n + column, n);
    mma_sync(sums, left, right, sums);
  }
  store_matrix_sync(c + row * n + column, sums, n, mem_row_major);
}

extern "C" __global__ void wmma_f16(const half* a, const half* b, float* c, long n, long k) {
  wmma_product(a, b, c, n, k);
}

extern "C" __global__ void wmma_bf16(const nv_bfloat16* a, const nv_bfloat16* b, float* c, long n,
                                     long k) {
  wmma_product(a, b, c, n, k);
}

// The same product, through two stages of shared memory, ldmatrix and mma.
extern "C" __global__ void staged_f16(const half* a, const half* b, float* c, long n, long k) {
  __shared__ __align__(16) half tiles[2][2][16][24];
  const int row = blockIdx.x / (n / 16) * 16, column = blockIdx.x % (n / 16) * 16;
  const int lane = threadIdx.x, line = lane % 16, part = lane / 16 * 8;
  const auto fetch = [&](int i) {
    auto& stage = tiles[i / 16 % 2];
    if (i < k) {
      __pipeline_memcpy_async(&stage[0][line][part], a + (row + line) * k + i + part, 16);
      __pipeline_memcpy_async(&stage[1][line][part], b + (i + line) * n + column + part, 16);
    }
    __pipeline_commit();
  };
  float sums[2][4] = {};
  fetch(0);
  for (int i = 0; i < k; i += 16) {
    fetch(i + 16);
    __pipeline_wait_prior(1);
    __syncwarp();
    unsigned x[4], y[4];
    const unsigned left = __cvta_generic_to_shared(&tiles[i / 16 % 2][0][line][part]);
    const unsigned right = __cvta_generic_to_shared(&tiles[i / 16 % 2][1][line][part]);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(left));
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3])
                 : "r"(right));
    for (int j = 0; j < 2; ++j) {
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
          "{%8,%9}, {%0,%1,%2,%3};"
          : "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
          : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[2 * j]), "r"(y[2 * j + 1]));
    }
    __syncwarp();
  }
  for (int j = 0; j < 2; ++j) {
    for (int e = 0; e < 4; ++e) {
      c[(row + lane / 4 + e / 2 * 8) * n + column + j * 8 + lane % 4 * 2 + e % 2] = sums[j][e];
    }
  }
}

template <class Combine>
__device__ float across_block(float value, Combine combine) {
  extern __shared__ float partial[];
  for (int step = 16; step > 0; step /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, step));
  __syncthreads();
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  value = partial[0];
  for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, partial[warp]);
  return value;
}

extern "C" __global__ void softmax(float* rows, long width) {
  float* row = rows + blockIdx.x * width;
  float greatest = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) greatest = fmaxf(greatest, row[i]);
  greatest = across_block(greatest, [](float a, float b) { return fmaxf(a, b); });
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += row[i] = expf(row[i] - greatest);
  sum = across_block(sum, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < width; i += blockDim.x) row[i] /= sum;
}

// NVIDIA's library spells these out in bit tricks, directed roundings, tables and local arrays.
extern "C" __global__ void functions(const float* x, double* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float a = x[i], size = fabsf(a);
  const double results[] = {sinf(a),           tanhf(a),       erff(a),  logf(size),
                            powf(size, 1.5F),  fmodf(a, 0.7F), atanf(a), exp(-double(size)),
                            log(double(size)), cbrt(double(a))};
  for (int j = 0; j < 10; ++j) y[i * 10 + j] = results[j];
}

// Each lane loops for as long as its number needs, and some leave before the votes.
extern "C" __global__ void collatz(const long* starts, int* steps, int* histogram, long count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned present = __ballot_sync(~0U, i < count);
  if (i >= count) return;
  int taken = 0;
  for (long value = starts[i]; value != 1; ++taken) value = value % 2 ? 3 * value + 1 : value / 2;
  atomicAdd(&histogram[taken % 7], 1);
  steps[i] = taken * 64 + __popc(__ballot_sync(present, taken % 2));
}
