// Conversions, `dp4a`, `ldmatrix` and `mma`, after the PTX manual.
#include "emulator.h"

#include <immintrin.h>

using namespace emulator;
using namespace ptx;

namespace {

// An element type reads the `i`th element of a register, counted from its low bits.
struct f16 {
    static constexpr int PER_REGISTER = 2;
    static float get(r bits, int i) { return _cvtsh_ss(bits >> 16 * i); }
};
struct bf16 {
    static constexpr int PER_REGISTER = 2;
    static float get(r bits, int i) { return __uint_as_float(bits >> 16 * i << 16); }
};
struct tf32 {
    static constexpr int PER_REGISTER = 1;
    static float get(r bits, int) { return __uint_as_float(bits & 0xffffe000); }
};
template <class Byte> struct Integer {
    static constexpr int PER_REGISTER = 4;
    static r get(r bits, int i) { return Byte(bits >> 8 * i); }
};
typedef Integer<int8_t> s8;
typedef Integer<uint8_t> u8;

template <class A, class B> r dp4a(r a, r b, r c) {
    for (int i = 0; i < 4; i++) c += A::get(a, i) * B::get(b, i);
    return c;
}

// The manual's "Matrix Fragments for mma" come to one rule. With groupID = lane / 4 and
// threadID_in_group = lane % 4, a register holds neighbours along k, of row or column groupID.
// A's registers go down 8 rows first, if it has 16, and then along k; B's go along k.
template <int M, int K, class A, class B, class Sum> struct Mma {
    static constexpr int N = 8, PACKED = A::PER_REGISTER, HALVES = M / 8, STEPS = K / (4 * PACKED);
    static inline r a[LANES][HALVES * STEPS], b[LANES][STEPS];
    static inline Sum c[LANES][2 * HALVES], d[LANES][2 * HALVES];

    static void execute() {
        Sum left[M][K], right[K][N], product[M][N] = {};
        for (unsigned lane = 0; lane < LANES; lane++)
#pragma GCC unroll 2
            for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 4
                for (int i = 0; i < PACKED; i++) {
                    const int group = lane / 4, k = (4 * step + lane % 4) * PACKED + i;
                    right[k][group] = B::get(b[lane][step], i);
                    for (int half = 0; half < HALVES; half++)
                        left[group + 8 * half][k] = A::get(a[lane][HALVES * step + half], i);
                }
        for (int k = 0; k < K; k++)
#pragma GCC unroll 16
            for (int m = 0; m < M; m++)
                for (int n = 0; n < N; n++) product[m][n] += left[m][k] * right[k][n];
        for (unsigned lane = 0; lane < LANES; lane++)
            for (int i = 0; i < 2 * HALVES; i++)
                d[lane][i] = c[lane][i] + product[lane / 4 + 8 * (i / 2)][lane % 4 * 2 + i % 2];
    }

    template <class Left, class Right, class Sums>
    static Sums run(Left left, Right right, Sums sums) {
        static_assert(sizeof left == sizeof *a && sizeof right == sizeof *b &&
                      sizeof sums == sizeof *c);
        const unsigned lane = thread % LANES;
        memcpy(a[lane], &left, sizeof left);
        memcpy(b[lane], &right, sizeof right);
        memcpy(c[lane], &sums, sizeof sums);
        converge(execute);
        return __builtin_bit_cast(Sums, d[lane]);
    }
};

// Lanes 8i to 8i + 7 give the rows of matrix i. Four lanes in a row get one row of each matrix, or
// with `.trans` one column.
template <class Registers, bool TRANSPOSED> struct LoadMatrices {
    static constexpr unsigned COUNT = sizeof(Registers) / sizeof(r), ROW_BYTES = 16;
    static inline uint16_t rows[8 * COUNT][8];
    static inline r loaded[LANES][COUNT];

    static void execute() {
        for (unsigned lane = 0; lane < LANES; lane++)
            for (unsigned i = 0; i < COUNT; i++) {
                const auto matrix = rows + 8 * i;
                const unsigned line = lane / 4, at = lane % 4 * 2;
                loaded[lane][i] = TRANSPOSED ? matrix[at][line] | matrix[at + 1][line] << 16
                                             : matrix[line][at] | matrix[line][at + 1] << 16;
            }
    }

    static Registers run(address p) {
        // On sm_75 even the addresses that go unused must be valid.
        const uintptr_t row = from_shared(p);
        const unsigned lane = thread % LANES;
        require_alignment(row, ROW_BYTES);
        if (lane < 8 * COUNT) {
            access(row, ROW_BYTES, READ);
            memcpy(rows[lane], (void *)row, ROW_BYTES);
        } else if (row - SHARED >= launch.shared_bytes) {
            access(row, ROW_BYTES, READ);
        }
        converge(execute);
        return __builtin_bit_cast(Registers, loaded[lane]);
    }
};

} // namespace

f ptx::cvt_f32_f16(h a) { return f16::get(a, 0); }
h ptx::cvt_rn_f16_f32(f a) { return a != a ? 0x7fff : _cvtss_sh(a, _MM_FROUND_TO_NEAREST_INT); }

h ptx::cvt_rn_bf16_f32(f a) {
    const r bits = __float_as_uint(a), kept = bits >> 16, dropped = bits & 0xffff;
    return a != a ? 0x7fff : kept + (dropped > 0x8000 || (dropped == 0x8000 && kept % 2));
}

// Ties go away from zero.
r ptx::cvt_rna_tf32_f32(f a) {
    return (a != a ? 0x7fffffff : __float_as_uint(a) + 0x1000) & 0xffffe000;
}

f ptx::max_NaN_f32(f a, f b) { return a != a || b != b ? __builtin_nanf("") : a > b ? a : b; }

r ptx::dp4a_s32_s32(r a, r b, r c) { return dp4a<s8, s8>(a, b, c); }
r ptx::dp4a_s32_u32(r a, r b, r c) { return dp4a<s8, u8>(a, b, c); }
r ptx::dp4a_u32_s32(r a, r b, r c) { return dp4a<u8, s8>(a, b, c); }
r ptx::dp4a_u32_u32(r a, r b, r c) { return dp4a<u8, u8>(a, b, c); }

#define LDMATRIX(suffix, Registers, transposed)                                                    \
    Registers ptx::ldmatrix_sync_aligned_m8n8_##suffix##_shared_b16(address p) {                   \
        return LoadMatrices<Registers, transposed>::run(p);                                        \
    }
LDMATRIX(x2, r2, false)
LDMATRIX(x4, r4, false)
LDMATRIX(x2_trans, r2, true)
LDMATRIX(x4_trans, r4, true)

#define MMA(M, K, sum, A, B, Left, Right, Sums)                                                    \
    Sums ptx::mma_sync_aligned_m##M##n8k##K##_row_col_##sum##_##A##_##B##_##sum(Left a, Right b,   \
                                                                                Sums c) {          \
        return Mma<M, K, A, B, decltype(c.x)>::run(a, b, c);                                       \
    }
MMA(16, 8, f32, f16, f16, r2, r1, f4)
MMA(16, 16, f32, f16, f16, r4, r2, f4)
MMA(16, 16, f32, bf16, bf16, r4, r2, f4)
MMA(16, 8, f32, tf32, tf32, r4, r2, f4)
MMA(8, 16, s32, s8, s8, r1, r1, r2)
MMA(8, 16, s32, s8, u8, r1, r1, r2)
MMA(8, 16, s32, u8, s8, r1, r1, r2)
MMA(8, 16, s32, u8, u8, r1, r1, r2)
MMA(16, 32, s32, s8, s8, r4, r2, r4)
MMA(16, 32, s32, s8, u8, r4, r2, r4)
MMA(16, 32, s32, u8, s8, r4, r2, r4)
MMA(16, 32, s32, u8, u8, r4, r2, r4)
