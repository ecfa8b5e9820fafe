// Every load and store of a kernel comes here, to be held against AddressSanitizer's shadow memory
// and then checked for races. All but the launch's own memory is poisoned.
#include "emulator.h"

#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <sys/mman.h>

namespace emulator {

static size_t poisoned_bytes;

void map_memory(int device_file) {
    __asan_poison_memory_region(reserve(SHARED_WINDOW_BYTES, SHARED_WINDOW), SHARED_WINDOW_BYTES);
    const int flags = MAP_SHARED | MAP_FIXED_NOREPLACE;
    for (uintptr_t view = DEVICE; on_device(view); view += VIEW_BYTES)
        if (mmap((void *)view, VIEW_BYTES, PROT_READ | PROT_WRITE, flags, device_file, 0) ==
            MAP_FAILED)
            fail("the emulator cannot map its device memory");
}

void grow_device_memory(size_t bytes) {
    if (bytes <= poisoned_bytes) return;
    for (uintptr_t view = DEVICE; on_device(view); view += VIEW_BYTES)
        __asan_poison_memory_region((void *)(view + poisoned_bytes), bytes - poisoned_bytes);
    poisoned_bytes = bytes;
}

void expose_arguments(bool exposed) {
    const auto mark = [&](Span span) {
        if (exposed) __asan_unpoison_memory_region((void *)span.address, span.bytes);
        else __asan_poison_memory_region((void *)span.address, span.bytes + 7 & ~7ul);
    };
    mark({SHARED, launch.shared_bytes});
    for (unsigned i = 0; i < launch.argument_count; i++) mark(launch.arguments[i]);
}

// Say where an address lies: in shared memory, or from the argument that is nearest to it.
void describe(uintptr_t address) {
    if (address - SHARED_WINDOW < SHARED_WINDOW_BYTES) {
        fprintf(stderr, "At byte %ld of shared memory, which has %u:\n", address - SHARED,
                launch.shared_bytes);
    } else if (on_device(address)) {
        const auto distance = [=](Span span) {
            const uintptr_t end = span.address + span.bytes;
            return address < span.address ? span.address - address
                   : address < end        ? 0
                                          : address - end + 1;
        };
        const Span *nearest = launch.arguments;
        for (unsigned i = 1; i < launch.argument_count; i++)
            if (distance(launch.arguments[i]) < distance(*nearest)) nearest = &launch.arguments[i];
        fprintf(stderr, "At byte %ld of argument %ld, which has %zu:\n", address - nearest->address,
                nearest - launch.arguments, nearest->bytes);
    }
}

// Each byte of the shadow stands for 8: 0 if all may be used, or else how many of the first may.
static inline bool poisoned(uintptr_t address, size_t bytes) {
    const signed char *shadow = (const signed char *)0x7fff8000;
    const uintptr_t last = address + bytes - 1;
    for (uintptr_t i = address / 8; i < last / 8; i++)
        if (shadow[i]) return true;
    return shadow[last / 8] && shadow[last / 8] <= int(last % 8);
}

[[gnu::noinline]] static void report(uintptr_t address, size_t bytes, Use use) {
    void *frame = __builtin_frame_address(0),
         *first = __asan_region_is_poisoned((void *)address, bytes);
    describe(address);
    __asan_report_error(here().innermost, frame, frame, first, use != READ, bytes);
}

[[gnu::always_inline]] static inline void check(uintptr_t address, size_t bytes, Use use) {
    if (poisoned(address, bytes)) return report(address, bytes, use);
    if (address - SHARED_WINDOW >= SHARED_WINDOW_BYTES && !on_device(address)) return; // A local.
    if (address >= DEVICE && address % VIEW_BYTES >= poisoned_bytes) {
        describe(address);
        fail("illegal address: %#lx is beyond all that was ever allocated", address);
    }
    if (launch.profiled) traffic::record(address, bytes, use);
    if (address < DEVICE) races::in_shared(address, bytes, use);
    else races::in_device(address, bytes, use);
}

void access(uintptr_t address, size_t bytes, Use use) {
    if (bytes) check(address, bytes, use);
}

void require_alignment(uintptr_t address, size_t bytes) {
    if (address % bytes == 0) return;
    describe(address);
    fail("misaligned address: %#lx is no multiple of %zu", address, bytes);
}

uintptr_t from_shared(ptx::address shared) {
    if (shared.at >= SHARED_WINDOW_BYTES) fail("%#llx is no address in shared memory", shared.at);
    return SHARED_WINDOW + shared.at;
}

template <class T, class Change> static T atomically(T *address, Change change) {
    require_alignment((uintptr_t)address, sizeof(T));
    access((uintptr_t)address, sizeof(T), ATOMIC);
    races::pass_atomic();
    const T old = *address;
    *address = change(old);
    return old;
}

} // namespace emulator

using namespace emulator;

#define HOOKS(bytes)                                                                               \
    void __asan_load##bytes(void *at) { check((uintptr_t)at, bytes, READ); }                       \
    void __asan_store##bytes(void *at) { check((uintptr_t)at, bytes, WRITE); }
extern "C" {
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
void __asan_loadN(void *at, long bytes) { access((uintptr_t)at, bytes, READ); }
void __asan_storeN(void *at, long bytes) { access((uintptr_t)at, bytes, WRITE); }
}

unsigned long __cvta_generic_to_shared(const void *pointer) {
    const uintptr_t offset = (uintptr_t)pointer - SHARED_WINDOW;
    if (offset >= SHARED_WINDOW_BYTES) fail("%p is not in shared memory", pointer);
    return offset;
}
unsigned long __cvta_generic_to_global(const void *pointer) { return (uintptr_t)pointer; }

#define DEFINE_ATOMIC(name, T, changed)                                                            \
    T name(T *address, T value) {                                                                  \
        return atomically(address, [=](T old) { return changed; });                                \
    }
DEFINE_ATOMIC(atomicAdd, int, old + value)
DEFINE_ATOMIC(atomicAdd, unsigned, old + value)
DEFINE_ATOMIC(atomicAdd, unsigned long long, old + value)
DEFINE_ATOMIC(atomicAdd, float, old + value)
DEFINE_ATOMIC(atomicAdd, double, old + value)
DEFINE_ATOMIC(atomicExch, int, value)
DEFINE_ATOMIC(atomicExch, unsigned, value)
DEFINE_ATOMIC(atomicExch, unsigned long long, value)
DEFINE_ATOMIC(atomicExch, float, value)
DEFINE_ATOMIC(atomicMax, unsigned, old > value ? old : value)
DEFINE_ATOMIC(atomicMax, unsigned long long, old > value ? old : value)
DEFINE_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
