// A function with a stack of its own, which can pause.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace emulator {

class Coroutine {
public:
    // `body` must not throw.
    Coroutine(void (*body)(void*), void* argument);
    Coroutine(const Coroutine&) = delete;
    ~Coroutine();

    void resume();
    static void pause();

    bool started = false;
    bool finished = false;

private:
    static void enter();

    void (*body)(void*);
    void* argument;
    char* stack;
    ucontext_t own, caller;
    const void* caller_stack = nullptr;
    size_t caller_stack_bytes = 0;
};

}  // namespace emulator
