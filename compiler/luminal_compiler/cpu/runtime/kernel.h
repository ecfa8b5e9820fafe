/* All that a generated kernel includes. */
#pragma once
#include "transcendental.h"
#include "words.h"

/* Inline, because a call would cost the loop around it its registers. */
INLINE void fault(struct call *call, int64_t index, int64_t limit) {
    if (!__atomic_exchange_n(&call->faulted, 1, __ATOMIC_RELAXED))
        call->bad_index = index, call->index_limit = limit;
}

/* An index from data. A bad one fails the call, and is 0 until then. */
INLINE int64_t checked(struct call *call, int64_t index, int64_t limit, int in_use) {
    if (__builtin_expect((uint64_t)index < (uint64_t)limit, 1)) return index;
    if (in_use) fault(call, index, limit);
    return 0;
}
