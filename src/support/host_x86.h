// A C shim: <sys/platform/x86.h> uses `_Bool`, which Clang refuses in C++.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/// Calls `add` with the LLVM name of each feature that both the CPU and the kernel enable.
void tenon_list_x86_features(void* context, void (*add)(void* context, const char* name));

#ifdef __cplusplus
}
#endif
