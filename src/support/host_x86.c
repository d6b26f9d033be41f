#include "support/host_x86.h"

#if defined(__x86_64__)
#include <sys/platform/x86.h>

void tenon_list_x86_features(void* context, void (*add)(void* context, const char* name)) {
  if (CPU_FEATURE_ACTIVE(AVX2)) add(context, "avx2");
  if (CPU_FEATURE_ACTIVE(FMA)) add(context, "fma");
  if (CPU_FEATURE_ACTIVE(F16C)) add(context, "f16c");
  if (CPU_FEATURE_ACTIVE(BMI1)) add(context, "bmi");
  if (CPU_FEATURE_ACTIVE(BMI2)) add(context, "bmi2");
  if (CPU_FEATURE_ACTIVE(AVX512F)) add(context, "avx512f");
  if (CPU_FEATURE_ACTIVE(AVX512BW)) add(context, "avx512bw");
  if (CPU_FEATURE_ACTIVE(AVX512DQ)) add(context, "avx512dq");
  if (CPU_FEATURE_ACTIVE(AVX512VL)) add(context, "avx512vl");
  if (CPU_FEATURE_ACTIVE(AVX_VNNI)) add(context, "avxvnni");
  if (CPU_FEATURE_ACTIVE(AVX512_VNNI)) add(context, "avx512vnni");
  if (CPU_FEATURE_ACTIVE(AVX512_BF16)) add(context, "avx512bf16");
}
#endif
