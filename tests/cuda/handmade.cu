// Kernels for testing the executor apart from the compiler.
#include "call.cuh"

#define KERNEL(name, ...) extern "C" __global__ void name(Call *call, char *scratch, __VA_ARGS__)
#define EACH(i, count)                                                                             \
    for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)

KERNEL(look_up, f32 *values, const i32 *ids, const f32 *table) {
    EACH(i, call->sizes[0]) {
        values[i] = ids[i] < 100 ? table[ids[i]] : 0; // A negative id goes astray.
        if (ids[i] >= 100) call->faulted = 1, call->bad_index = ids[i], call->index_limit = 100;
    }
}

KERNEL(twice, f32 *values) { EACH(i, call->sizes[0]) values[i] *= 2; }

KERNEL(shift, f32 *y, const f32 *values, const f32 *calls, const f32 *level) {
    EACH(i, call->sizes[0]) y[i] = values[i] + *calls + *level;
}

KERNEL(commit, f32 *calls, f32 *level) {
    EACH(i, !call->faulted) *calls += 1, *level += 1000;
}

// The logits of each wanted token are the row of the table that its id names.
KERNEL(bigram, f32 *logits, const i32 *ids, const i32 *wanted, const i32 *width, const f32 *table) {
    const i64 rows = call->sizes[2], size = *width;
    EACH(i, rows * size) logits[i] = table[ids[wanted[i / size]] * size + i % size];
}
