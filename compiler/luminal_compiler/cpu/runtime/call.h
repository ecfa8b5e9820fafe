/* What the executor, a model's entry point, its kernels and the thread pool agree on. */
#pragma once
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))

struct call;

/* Does tasks `first` to `last` (excluded) of a kernel, with this thread's own `scratch`. */
typedef void tasks_fn(struct call *call, char *const *memory, char *scratch, int64_t first,
                      int64_t last);

struct pool {
    void (*run)(struct call *call, tasks_fn *tasks, char *const *memory, int64_t count);
};

/* Mirrored by `_Call` in the executor. */
struct call {
    struct pool *pool;
    int64_t threads;
    const int64_t *sizes;
    char *const *tensors; /* inputs, outputs, states */
    char *weights;
    char *arena;
    char *scratch; /* `scratch_bytes` for each thread, within the arena */
    int64_t scratch_bytes;
    int64_t plan;       /* negative: choose by the sizes */
    int64_t *kernel_ns; /* optional */
    int64_t execution_ns;
    int64_t faulted, bad_index, index_limit;
};

/* Byte counts are doubles until the executor has accepted them, so that none can overflow. */
struct kernel {
    void (*launch)(struct call *call, char *const *memory, int64_t copies);
    double (*scratch_bytes)(const int64_t *sizes);
};

INLINE void dispatch(struct call *call, tasks_fn *tasks, char *const *memory, int64_t count, int share) {
    if (share && count > 1 && call->threads > 1) call->pool->run(call, tasks, memory, count);
    else tasks(call, memory, call->scratch, 0, count);
}

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Where neither is negative. */
INLINE int64_t quot(uint64_t a, uint64_t b) { return a / b; }
INLINE int64_t rem(uint64_t a, uint64_t b) { return a % b; }

/* A dynamic divisor is zero only where the tensor is empty and the result goes unused. */
INLINE int64_t floor_div(int64_t a, int64_t b) { return b > 0 ? a / b - (a % b < 0) : 0; }
INLINE int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

/* The size of the tiles, at most `tile`, that cut `extent` most evenly into multiples of `unit`. */
INLINE int64_t even_tile(int64_t extent, int64_t tile, int64_t unit) {
    if (extent <= tile) return tile;
    return ceil_div(ceil_div(extent, ceil_div(extent, tile)), unit) * unit;
}

/* The room that a buffer takes: whole cache lines, and a gap before the next buffer. */
INLINE double room(double bytes) {
    return bytes < 0x1p62 ? (double)(((int64_t)bytes + 127) & ~(int64_t)63) : bytes;
}

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#endif

/* Take a buffer from `*next`. AddressSanitizer is told of the gap that follows it. */
INLINE void *take(char **next, double bytes) {
    char *start = *next;
    *next += (int64_t)room(bytes);
    ASAN_UNPOISON_MEMORY_REGION(start, (int64_t)bytes);
    ASAN_POISON_MEMORY_REGION(start + (int64_t)bytes, (int64_t)(room(bytes) - bytes));
    return start;
}
