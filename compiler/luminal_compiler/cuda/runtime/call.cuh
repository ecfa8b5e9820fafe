// What the executor and every kernel agree on.
//
// A kernel is `extern "C" __global__ void name(Call *call, char *scratch, <pointers>...)`. It is
// right on any number of blocks along x, and y counts its siblings. All memory that it is given is
// aligned to 16 bytes.
#pragma once

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE static __device__ __forceinline__

constexpr int MOST_SPLIT_TILES = 1024;

struct Call {
    // For each tile of a split reduction, the blocks that have done their part. Zeros at first, and
    // again after each launch.
    u32 arrivals[MOST_SPLIT_TILES];
    // The executor writes the rest before each call.
    u64 faulted;
    i64 bad_index, index_limit;
    i64 sizes[64];
};
