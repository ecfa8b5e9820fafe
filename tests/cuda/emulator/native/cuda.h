// What NVRTC declares without a header, as far as our kernels use it. Static `__shared__` variables
// are left out on purpose.
#pragma once
#include "ptx.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

namespace emulator {

// Its place is fixed, so that kernels need no load to find it. An address in shared memory
// does not start at 0 on a GPU either.
constexpr unsigned long SHARED_WINDOW = 0x2000'0000'0000, SHARED = SHARED_WINDOW + 1024;

struct Index {
    unsigned x, y, z;
};
[[gnu::const]] Index thread_index(), block_index(), block_size(), grid_size();

int count_at_barrier(bool vote);
void warp_barrier(unsigned mask);
unsigned long shuffle_xor(unsigned mask, unsigned long bits, int lanes, int width);

template <class T> T shuffled(unsigned mask, T value, int lanes, int width = 32) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    if constexpr (sizeof(T) == 4) {
        const unsigned bits = shuffle_xor(mask, __builtin_bit_cast(unsigned, value), lanes, width);
        return __builtin_bit_cast(T, bits);
    } else {
        const auto bits = __builtin_bit_cast(unsigned long, value);
        return __builtin_bit_cast(T, shuffle_xor(mask, bits, lanes, width));
    }
}

} // namespace emulator

#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define blockDim emulator::block_size()
#define gridDim emulator::grid_size()

#define __syncthreads() (void)emulator::count_at_barrier(false)
#define __syncthreads_or(vote) int(emulator::count_at_barrier(vote) != 0)
#define __syncthreads_and(vote) int(emulator::count_at_barrier(!(vote)) == 0)
#define __syncwarp() emulator::warp_barrier(~0u)
#define __shfl_xor_sync emulator::shuffled
void __threadfence();

unsigned long __cvta_generic_to_shared(const void *pointer);
unsigned long __cvta_generic_to_global(const void *pointer);

int atomicAdd(int *, int), atomicExch(int *, int);
unsigned atomicAdd(unsigned *, unsigned), atomicExch(unsigned *, unsigned);
unsigned long long atomicAdd(unsigned long long *, unsigned long long);
unsigned long long atomicExch(unsigned long long *, unsigned long long);
float atomicAdd(float *, float), atomicExch(float *, float);
double atomicAdd(double *, double);
unsigned atomicMax(unsigned *, unsigned);
unsigned long long atomicMax(unsigned long long *, unsigned long long);
unsigned atomicInc(unsigned *, unsigned);

#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

typedef unsigned long size_t;
extern "C" void *memcpy(void *, const void *, size_t) noexcept;

// CUDA overloads the plain names for float, as C++ does.
#define MATH(name, PARAMETERS)                                                                     \
    extern "C" double name(PARAMETERS(double)) noexcept;                                           \
    extern "C" float name##f(PARAMETERS(float)) noexcept;                                          \
    float name(PARAMETERS(float)) noexcept __asm__(#name "f");
#define ONE(T) T
#define TWO(T) T, T
#define THREE(T) T, T, T
#ifndef EMULATOR_ITSELF
MATH(fabs, ONE) MATH(floor, ONE) MATH(ceil, ONE) MATH(trunc, ONE) MATH(rint, ONE) MATH(sqrt, ONE)
MATH(exp, ONE) MATH(exp2, ONE) MATH(expm1, ONE) MATH(log, ONE) MATH(log2, ONE) MATH(log1p, ONE)
MATH(sin, ONE) MATH(cos, ONE) MATH(tan, ONE) MATH(tanh, ONE) MATH(erf, ONE) MATH(atan, ONE)
MATH(fmin, TWO) MATH(fmax, TWO) MATH(fmod, TWO) MATH(pow, TWO) MATH(copysign, TWO) MATH(fma, THREE)
#endif
#undef MATH
#undef ONE
#undef TWO
#undef THREE
