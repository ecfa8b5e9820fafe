// `cp.async`. A copy lands at the last moment that PTX allows, and its target is garbage till then.
#include "emulator.h"

namespace emulator {
namespace {

constexpr unsigned COPY_BYTES = 16, MOST_COPIES = 512;

struct Copy {
    uintptr_t to;
    unsigned group;
    char data[COPY_BYTES];
};

struct Queue {
    unsigned started, landed, groups;
    Copy copies[MOST_COPIES + 1]; // One spare, or all queues would share a few sets of the cache.
} queues[MOST_THREADS];

void land_groups_before(long group) {
    Queue &queue = queues[thread];
    for (; queue.landed < queue.started; queue.landed++) {
        const Copy &copy = queue.copies[queue.landed % MOST_COPIES];
        if (copy.group >= group) return;
        memcpy((void *)copy.to, copy.data, COPY_BYTES);
        races::land_copy(copy.to, COPY_BYTES);
    }
    queue.started = queue.landed = 0;
}

} // namespace

void abandon_copies() { land_groups_before(queues[thread].groups + 1l); }

} // namespace emulator

using namespace emulator;

void ptx::cp_async_cg_shared_global(address dst, address src, int cp_size, r src_size) {
    Queue &queue = queues[thread];
    if (cp_size != COPY_BYTES || src_size > COPY_BYTES) fail("cp.async.cg copies 16 bytes");
    if (queue.started - queue.landed == MOST_COPIES) fail("too many copies are never awaited");
    const uintptr_t to = from_shared(dst);
    require_alignment(to, COPY_BYTES);
    // The manual makes no exception for a source of which nothing is read.
    require_alignment(src.at, COPY_BYTES);
    if (src_size && !on_device(src.at)) fail("%#llx is not in device memory", src.at);
    access(src.at, src_size, READ);
    access(to, COPY_BYTES, COPY_TARGET);
    Copy &copy = queue.copies[queue.started++ % MOST_COPIES] = {to, queue.groups};
    if (src_size == COPY_BYTES) memcpy(copy.data, (void *)src.at, COPY_BYTES);
    else if (src_size) memcpy(copy.data, (void *)src.at, src_size);
    memset((void *)to, GARBAGE, COPY_BYTES);
}

void ptx::cp_async_commit_group() { queues[thread].groups++; }

void ptx::cp_async_wait_group(int pending) {
    land_groups_before((long)queues[thread].groups - pending);
}
