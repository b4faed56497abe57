#include "coroutine.h"

#include <sys/mman.h>

#include <new>

// AddressSanitizer must be told of each change of stack. These are null in a process without it.
extern "C" {
__attribute__((weak)) void __sanitizer_start_switch_fiber(void** saved, const void* stack, size_t bytes);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void* saved, const void** old_stack, size_t* old_bytes);
}

namespace emulator {
namespace {

constexpr size_t kStackBytes = 4 << 20;
constexpr size_t kGuardBytes = 64 << 10;

thread_local Coroutine* active = nullptr;

void leaving(void** saved, const void* stack, size_t bytes) {
    if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(saved, stack, bytes);
}

void arrived(void* saved, const void** old_stack, size_t* old_bytes) {
    if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(saved, old_stack, old_bytes);
}

}  // namespace

Coroutine::Coroutine(void (*function)(void*), void* data) : body(function), argument(data) {
    void* mapped = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    stack = static_cast<char*>(mapped);
    mprotect(stack, kGuardBytes, PROT_NONE);
    getcontext(&own);
    own.uc_stack.ss_sp = stack;
    own.uc_stack.ss_size = kStackBytes;
    own.uc_link = &caller;
    makecontext(&own, enter, 0);
}

Coroutine::~Coroutine() { munmap(stack, kStackBytes); }

void Coroutine::enter() {
    Coroutine& self = *active;
    arrived(nullptr, &self.caller_stack, &self.caller_stack_bytes);
    self.body(self.argument);
    self.finished = true;
    leaving(nullptr, self.caller_stack, self.caller_stack_bytes);
}

void Coroutine::resume() {
    active = this;
    started = true;
    void* saved = nullptr;
    leaving(&saved, stack, kStackBytes);
    swapcontext(&caller, &own);
    arrived(saved, nullptr, nullptr);
}

void Coroutine::pause() {
    Coroutine& self = *active;
    void* saved = nullptr;
    leaving(&saved, self.caller_stack, self.caller_stack_bytes);
    swapcontext(&self.own, &self.caller);
    arrived(saved, &self.caller_stack, &self.caller_stack_bytes);
}

}  // namespace emulator
