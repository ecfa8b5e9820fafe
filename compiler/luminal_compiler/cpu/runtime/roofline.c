/* Two kernels that show what a device can do at most: one only multiplies, the other only reads. */
#include <time.h>

#include "kernel.h"

enum { CHAINS = 12, STEPS = 1 << 13, CHUNK_BYTES = 1 << 20 };

static volatile float sink;

static void multiply(struct call *call, char *const *memory, char *scratch, int64_t first, int64_t last) {
    f32v sums[CHAINS], factor = splat_f32(sink);
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = splat_f32(sink);
    for (int64_t step = first * STEPS; step < last * STEPS; step++)
        _Pragma("GCC unroll 12") for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = fma_f32(factor, factor, sums[chain]);
    for (int chain = 0; chain < CHAINS; chain++) sink = sums[chain][0];
}

/* Four streams at once, as a dot reads its weights. */
static void read(struct call *call, char *const *memory, char *scratch, int64_t first, int64_t last) {
    const i32v *data = (const i32v *)(memory[0] + first * CHUNK_BYTES);
    int64_t quarter = (last - first) * CHUNK_BYTES / sizeof *data / 4;
    i32v bits = {0};
    for (int64_t i = 0; i < quarter; i++)
        bits |= data[i] | data[i + quarter] | data[i + 2 * quarter] | data[i + 3 * quarter];
    sink = ACROSS_LANES(i32, or_i32, bits)[0];
}

static double least_ns(struct call *call, tasks_fn *tasks, char *memory, int64_t count, int repeats) {
    double best = INF;
    for (int repeat = 0; repeat < repeats; repeat++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        dispatch(call, tasks, &memory, count, 1);
        clock_gettime(CLOCK_MONOTONIC, &end);
        double ns = (end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec);
        best = ns < best ? ns : best;
    }
    return best;
}

EXPORT double luminal_flops_per_ns(struct pool *pool, int64_t threads) {
    struct call call = {pool, threads};
    return 2.0 * LANES * CHAINS * STEPS * 32 * threads / least_ns(&call, multiply, 0, 32 * threads, 100);
}

/* `zeros` has been written to, so that its pages are real. */
EXPORT double luminal_bytes_per_ns(struct pool *pool, int64_t threads, char *zeros, int64_t bytes) {
    struct call call = {pool, threads};
    return bytes / least_ns(&call, read, zeros, bytes / CHUNK_BYTES, 8);
}
