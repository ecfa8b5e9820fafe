// A warp multiplies two panels in shared memory. Each holds `BYTES` of the depth of every row.
//
// Its sums are M × N tiles of 16 × 8, laid out over the lanes as `ptx.cuh` says of `mma`.
#pragma once
#include "kernel.cuh"

// The runs of 16 bytes in a row are shuffled, so that one run of eight rows lies in all the banks.
template <int BYTES> INLINE char *in_panel(char *panel, u32 row, u32 byte) {
    constexpr u32 RUNS = BYTES / 16;
    const u32 twist = RUNS >= 8 ? row % 8 : row / (8 / RUNS) % RUNS;
    return panel + row * BYTES + (byte ^ twist * 16);
}

// The row of its panel for a column, such that each lane gets the sums of `RUN` neighbours.
template <int RUN> INLINE u32 dealt(u32 column) {
    const u32 lane = column / RUN % 4, within = column % RUN;
    return column - column % (4 * RUN) + within / 2 * 8 + 2 * lane + within % 2;
}

#if __CUDA_ARCH__ >= 800
// The instruction itself would cut the low bits off, which biases a sum.
INLINE void mma_f32(f32 (&sum)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    const auto round = [](u32 x) { return round_tf32(__uint_as_float(x)); };
    mma_tf32(sum, {round(a[0]), round(a[1]), round(a[2]), round(a[3])}, {round(b[0]), round(b[1])});
}
#endif

// A warp's own rows or columns of a panel, from `first` on.
template <int BYTES> struct Panel {
    char *start;
    u32 first;

    __device__ char *at(u32 row, u32 byte) const { return in_panel<BYTES>(start, row, byte) + first * BYTES; }

    // The operand `b` of `mma`, for columns 8n on: one such, or two.
    template <int WORDS> __device__ void columns(u32 (&b)[WORDS], int n, u32 byte) const {
        const u32 lane = threadIdx.x % (8 * WORDS);
        load_matrices(b, at(lane % 8 + lane / 16 * 8, byte + lane / 8 % 2 * 16) + 8 * n * BYTES);
    }
};

// Columns of 16 bits that lie as they did in memory: a row of `BYTES` for each place in the depth.
template <int BYTES> struct Transposed {
    char *start;
    u32 first;

    template <int WORDS> __device__ void columns(u32 (&b)[WORDS], int n, u32 byte) const {
        const u32 lane = threadIdx.x % (8 * WORDS), column = first + 8 * (n + lane / 16);
        load_transposed(b, in_panel<BYTES>(start, lane % 16, 2 * column) + byte / 2 * BYTES);
    }
};

// On tensor cores: `LENGTH` bytes of the depth, starting at a multiple of that.
template <int LENGTH, auto MMA, int BYTES, class Columns, int M, int N, class Sum>
INLINE void multiply(Sum (&sums)[M][N][4], Panel<BYTES> rows, Columns columns, u32 start) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll
    for (u32 done = 0; done < LENGTH; done += 32) {
        const u32 byte = start / 32 * 32 + done;
        u32 b[N][2];
        if constexpr (N == 1) columns.columns(b[0], 0, byte);
#pragma unroll
        for (int n = 0; n + 1 < N; n += 2) {
            u32 pair[4];
            columns.columns(pair, n, byte);
            b[n][0] = pair[0], b[n][1] = pair[1], b[n + 1][0] = pair[2], b[n + 1][1] = pair[3];
        }
        if constexpr (LENGTH == 16) // Half of what the instruction takes belongs to another block.
#pragma unroll
            for (int n = 0; n < N; n++) b[n][0] = start % 32 ? 0 : b[n][0], b[n][1] = start % 32 ? b[n][1] : 0;
#pragma unroll
        for (int m = 0; m < M; m++) {
            u32 a[4];
            load_matrices(a, rows.at(lane % 16, byte + lane / 16 * 16) + 16 * m * BYTES);
#pragma unroll
            for (int n = 0; n < N; n++) MMA(sums[m][n], a, b[n]);
        }
    }
}

// The same in the sums' own type, one product at a time.
template <int LENGTH, int BYTES, int M, int N, class T>
INLINE void multiply(T (&sums)[M][N][4], Panel<BYTES> rows, Panel<BYTES> columns, u32 start) {
    constexpr int RUN = 16 / sizeof(T);
    const u32 lane = threadIdx.x % 32;
#pragma unroll 2
    for (u32 byte = start; byte < start + LENGTH; byte += 16) {
        char *const left = rows.at(lane / 4, byte);
        Pack<T, RUN> a[2 * M];
#pragma unroll
        for (int m = 0; m < 2 * M; m++) a[m] = load<RUN>((T *)(left + 8 * m * BYTES));
#pragma unroll
        for (int n = 0; n < 2 * N; n++) {
            char *const right = columns.at(lane % 4 * 2 + n % 2, byte);
            const Pack<T, RUN> b = load<RUN>((T *)(right + n / 2 * 8 * BYTES));
#pragma unroll
            for (int k = 0; k < RUN; k++)
#pragma unroll
                for (int m = 0; m < 2 * M; m++) {
                    T &sum = sums[m / 2][n / 2][m % 2 * 2 + n % 2];
                    sum = op_fma(a[m].at[k], b.at[k], sum);
                }
        }
    }
}
