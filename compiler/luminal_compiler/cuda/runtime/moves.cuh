// Copies within a call. They are kernels, since their lengths are known only on the device.
#pragma once
#include "kernel.cuh"

struct __align__(16) Chunk {
    u32 words[4];
};

// `from` is aligned, but a step of a stack may start anywhere.
template <int THREADS> INLINE void copy_bytes(char *to, const char *from, i64 bytes) {
    i64 thread = (i64)blockIdx.x * THREADS + threadIdx.x, threads = (i64)gridDim.x * THREADS;
    i64 chunks = (u64)to % 16 ? 0 : bytes / 16;
    for (i64 n = thread; n < chunks; n += threads) ((Chunk *)to)[n] = ((const Chunk *)from)[n];
    for (i64 n = 16 * chunks + thread; n < bytes; n += threads) to[n] = from[n];
}
