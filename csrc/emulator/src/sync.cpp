// Flags, barriers and mutexes within one core.
#include "machine.h"

namespace emulator {
namespace {

bool has_pipe(const Core& core, Pipe pipe) {
    const bool cube = core.identity.kind == CoreKind::Cube;
    if (pipe == Pipe::V) return !cube;
    if (pipe == Pipe::MTE3) return !cube || core.identity.arch != 3510;
    return cube || pipe == Pipe::S || pipe == Pipe::MTE2;
}

// A core skips the flags of pipes that it lacks, which lets both halves of a mixed kernel run the same lines.
Flag* find_flag(Core& core, const char* call, Pipe from, Pipe to, int id, Site site) {
    check_field(call, "the event id", id, 0, kFlagIds - 1, site);
    core.launch.check_deadline(site);
    return has_pipe(core, from) && has_pipe(core, to) ? &core.flags[{from, to, id}] : nullptr;
}

MutexState& find_mutex(Core& core, int id, Site site) {
    check_field("Mutex", "the id", id, 0, 31, site);
    return core.mutexes[id];
}

}  // namespace

void set_flag(Pipe from, Pipe to, int id, Site site) {
    Core& core = running();
    Flag* flag = find_flag(core, "SetFlag", from, to, id, site);
    if (!flag) return;
    if (flag->raised) {
        fail(Fault::Flag, site, "flag %s_%s %d is set again, with no wait since it was set at %s:%d", name_of(from),
             name_of(to), id, flag->site.file, flag->site.line);
    }
    core.drained(from, flag->clock);
    flag->site = site;
    flag->raised = true;
}

void wait_flag(Pipe from, Pipe to, int id, Site site) {
    Core& core = running();
    Flag* flag = find_flag(core, "WaitFlag", from, to, id, site);
    if (!flag) return;
    if (!flag->raised) {
        fail(Fault::Deadlock, site, "pipe %s waits for flag %s_%s %d, which has not been set", name_of(to),
             name_of(from), name_of(to), id);
    }
    core.acquire(to, flag->clock);
    flag->raised = false;
}

void give_signal(const void* key, Pipe from) { running().drained(from, running().signals[key]); }
void take_signal(const void* key, Pipe to) { running().acquire(to, running().signals[key]); }

void pipe_barrier(Pipe pipe) {
    Core& core = running();
    if (pipe != Pipe::All) {
        core.clock(pipe)[core.lane(pipe)] = core.issued[static_cast<int>(pipe)];
        return;
    }
    Clock clock;
    for (int each = 0; each < kPipes; ++each) {
        core.drained(static_cast<Pipe>(each), clock);
        core.acquire(Pipe::S, clock);
    }
}

void lock_mutex(Pipe pipe, int id, Site site) {
    Core& core = running();
    if (!has_pipe(core, pipe)) return;
    MutexState& mutex = find_mutex(core, id, site);
    if (mutex.locked)
        fail(Fault::Deadlock, site, "mutex %d is still locked from %s:%d", id, mutex.site.file, mutex.site.line);
    if (mutex.holder != pipe) core.acquire(pipe, mutex.clock);  // a mutex does not order a pipe with itself
    mutex.holder = pipe;
    mutex.site = site;
    mutex.locked = true;
}

void unlock_mutex(Pipe pipe, int id, Site site) {
    Core& core = running();
    if (!has_pipe(core, pipe)) return;
    MutexState& mutex = find_mutex(core, id, site);
    if (!mutex.locked || mutex.holder != pipe)
        fail(Fault::Flag, site, "pipe %s unlocks mutex %d without holding it", name_of(pipe), id);
    core.drained(pipe, mutex.clock);
    mutex.locked = false;
}

void check_flags_consumed(const Core& core) {
    for (const auto& [key, flag] : core.flags) {
        if (!flag.raised) continue;
        const auto [from, to, id] = key;
        fail(Fault::Flag, flag.site, "flag %s_%s %d is set and never waited for, so the next kernel would find it set",
             name_of(from), name_of(to), id);
    }
    for (const auto& [id, mutex] : core.mutexes) {
        if (mutex.locked) fail(Fault::Flag, mutex.site, "mutex %d is locked and never unlocked", id);
    }
}

}  // namespace emulator
