// All inline PTX, one instruction to a function.
#pragma once
#include "call.cuh"

INLINE char *shared_memory() {
    extern __shared__ __align__(128) char dynamic[];
    return dynamic;
}

INLINE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

INLINE f32 widen_f16(u16 x) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

INLINE u16 narrow_f16(f32 x) {
    u16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}

// Add the products of four pairs of bytes to `sum`. Those of `b` are signed.
#define DEFINE_DOT(name, a_type)                                                                   \
    INLINE i32 name(u32 a, u32 b, i32 sum) {                                                       \
        asm("dp4a." a_type ".s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));                   \
        return sum;                                                                                \
    }
DEFINE_DOT(dot_signed, "s32")
DEFINE_DOT(dot_int7, "u32")

// Four matrices of eight rows of 16 bytes. Lane 8m + r names row r of matrix m, and lane 4r + w
// gets word w of row r of each.
INLINE void load_matrices(u32 (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// Two of them. Only the first 16 lanes name rows.
INLINE void load_matrices(u32 (&to)[2], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(shared_address(row))
                 : "memory");
}

// The same with 16-bit elements transposed: lane 4c + w gets rows 2w and 2w + 1 of column c.
INLINE void load_transposed(u32 (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

INLINE void load_transposed(u32 (&to)[2], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(shared_address(row))
                 : "memory");
}

#if __CUDA_ARCH__ >= 800

INLINE u16 narrow_bf16(f32 x) {
    u16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}

// NaN wins.
INLINE f32 op_max(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE u32 round_tf32(f32 x) {
    u32 rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
}

// Start to copy 16 bytes to shared memory. Unless `live`, they are zeros and nothing is read.
INLINE void copy_async(void *to, const void *from, bool live) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(live ? 16 : 0)
                 : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Wait for all of this thread's groups of copies but the latest `PENDING`.
template <int PENDING> INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

// A warp adds to 16 × 8 sums the products of 16 rows and 8 columns, each 32 bytes deep. Lane 4r + w
// has word w of a run of 16 bytes:
//   a[0], a[1]  the first run of rows r and r + 8       a[2], a[3]  their second run
//   b[0], b[1]  the two runs of column r
//   sum[0], sum[1]  row r, columns 2w and 2w + 1        sum[2], sum[3]  the same of row r + 8
#define DEFINE_MMA(name, T, in_out, shape_and_types)                                               \
    INLINE void name(T (&sum)[4], const u32 (&a)[4], const u32 (&b)[2]) {                          \
        asm volatile("mma.sync.aligned." shape_and_types                                           \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
                     : in_out(sum[0]), in_out(sum[1]), in_out(sum[2]), in_out(sum[3])              \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));          \
    }
DEFINE_MMA(mma_f16, f32, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
DEFINE_MMA(mma_bf16, f32, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
DEFINE_MMA(mma_tf32, f32, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
DEFINE_MMA(mma_i8_i8, i32, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
DEFINE_MMA(mma_i8_u8, i32, "+r", "m16n8k32.row.col.s32.s8.u8.s32")
DEFINE_MMA(mma_u8_i8, i32, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
DEFINE_MMA(mma_u8_u8, i32, "+r", "m16n8k32.row.col.s32.u8.u8.s32")

#else // sm_75 takes one run of 16 bytes at a time, and for integers only eight rows.

INLINE void mma_run_f16(f32 (&sum)[4], u32 upper, u32 lower, u32 b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                 " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(upper), "r"(lower), "r"(b));
}

#define DEFINE_MMA_RUN(name, types)                                                                \
    INLINE void name(i32 &left, i32 &right, u32 a, u32 b) {                                        \
        asm volatile("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32"                          \
                     " {%0, %1}, {%2}, {%3}, {%0, %1};"                                            \
                     : "+r"(left), "+r"(right)                                                     \
                     : "r"(a), "r"(b));                                                            \
    }
DEFINE_MMA_RUN(mma_run_i8_i8, "s8.s8")
DEFINE_MMA_RUN(mma_run_i8_u8, "s8.u8")
DEFINE_MMA_RUN(mma_run_u8_i8, "u8.s8")
DEFINE_MMA_RUN(mma_run_u8_u8, "u8.u8")

#endif
