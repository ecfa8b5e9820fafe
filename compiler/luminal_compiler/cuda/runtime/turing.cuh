// What later GPUs do in one instruction of `ptx.cuh`, spelled out for sm_75.
#pragma once
#include "ptx.cuh"

#if __CUDA_ARCH__ < 800

INLINE u16 narrow_bf16(f32 x) {
    const u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE void mma_f16(f32 (&sum)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    mma_run_f16(sum, a[0], a[1], b[0]);
    mma_run_f16(sum, a[2], a[3], b[1]);
}

#define DEFINE_MMA(types)                                                                          \
    INLINE void mma_##types(i32 (&sum)[4], const u32 (&a)[4], const u32 (&b)[2]) {                 \
        mma_run_##types(sum[0], sum[1], a[0], b[0]);                                               \
        mma_run_##types(sum[2], sum[3], a[1], b[0]);                                               \
        mma_run_##types(sum[0], sum[1], a[2], b[1]);                                               \
        mma_run_##types(sum[2], sum[3], a[3], b[1]);                                               \
    }
DEFINE_MMA(i8_i8)
DEFINE_MMA(i8_u8)
DEFINE_MMA(u8_i8)
DEFINE_MMA(u8_u8)

#endif
