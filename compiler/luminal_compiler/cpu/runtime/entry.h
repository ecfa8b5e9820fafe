/* The fixed part of a model's entry point. The generated part defines the plans. */
#pragma once
#include <string.h>
#include <time.h>

#include "call.h"

struct plan {
    double (*buffer_bytes)(const int64_t *sizes);
    void (*run)(struct call *call);
    int first_kernel, last_kernel;
};

/* In a file of its own, so that trying another schedule recompiles one kernel and this table. */
extern const struct kernel *const kernels[];

static const struct plan *choose_plan(const struct call *call);

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

static void launch(struct call *call, int kernel, int64_t copies, char *const *memory) {
    int64_t start = call->kernel_ns ? now_ns() : 0;
    kernels[kernel]->launch(call, memory, copies);
    if (call->kernel_ns) call->kernel_ns[kernel] += now_ns() - start;
}

enum { PIECE_BYTES = 1 << 16 };

/* `memory` is where to, where from, and the end of that. */
static void copy_pieces(struct call *call, char *const *memory, char *scratch, int64_t first,
                        int64_t last) {
    int64_t start = first * PIECE_BYTES, end = least(last * PIECE_BYTES, memory[2] - memory[1]);
    memcpy(memory[0] + start, memory[1] + start, end - start);
}

/* A step of training commits every weight and moment, which is too much for one thread. */
INLINE void copy(struct call *call, char *to, char *from, int64_t bytes) {
    if (bytes <= PIECE_BYTES) memcpy(to, from, bytes);
    else dispatch(call, copy_pieces, (char *[]){to, from, from + bytes}, ceil_div(bytes, PIECE_BYTES), 1);
}

INLINE double larger(double a, double b) { return a > b ? a : b; }

static double scratch_bytes(const struct plan *plan, const int64_t *sizes) {
    double bytes = 0;
    for (int kernel = plan->first_kernel; kernel < plan->last_kernel; kernel++)
        bytes = larger(bytes, kernels[kernel]->scratch_bytes(sizes));
    return bytes;
}

EXPORT double luminal_arena_bytes(const struct call *call) {
    const struct plan *plan = choose_plan(call);
    return plan->buffer_bytes(call->sizes) + call->threads * scratch_bytes(plan, call->sizes);
}

EXPORT void luminal_run(struct call *call) {
    int64_t start = now_ns();
    const struct plan *plan = choose_plan(call);
    call->scratch = call->arena + (int64_t)plan->buffer_bytes(call->sizes);
    call->scratch_bytes = (int64_t)scratch_bytes(plan, call->sizes);
    plan->run(call);
    ASAN_UNPOISON_MEMORY_REGION(call->arena, (int64_t)luminal_arena_bytes(call));
    call->execution_ns = now_ns() - start;
}
