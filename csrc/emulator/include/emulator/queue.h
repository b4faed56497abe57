// TPipe and its queues, which place buffers and order the pipes on either side of them.
#pragma once

#include "sync.h"
#include "tensor.h"

namespace emulator {

// The pipe that fills a buffer at a position, and the one that empties it.
constexpr Pipe producer_at(AscendC::TPosition position) {
    switch (space_of(position)) {
        case Space::UB: return position == AscendC::TPosition::VECIN ? Pipe::MTE2 : Pipe::V;
        case Space::L1: return Pipe::MTE2;
        case Space::L0C: return Pipe::M;
        default: return Pipe::MTE1;
    }
}

constexpr Pipe consumer_at(AscendC::TPosition position) {
    switch (space_of(position)) {
        case Space::UB: return position == AscendC::TPosition::VECOUT ? Pipe::MTE3 : Pipe::V;
        case Space::L1: return Pipe::MTE1;
        case Space::L0C: return Pipe::FIX;
        default: return Pipe::M;
    }
}

// Buffers of one size, one after another.
struct Buffers {
    static constexpr int kMost = 64;

    AscendC::TPosition position;
    Place first{};
    uint32_t bytes = 0;
    int count = 0;

    Place place(int index) const {
        return {first.space, first.address + index * bytes, first.address + (index + 1) * bytes};
    }
};

class Queue : public Buffers {
public:
    Queue(AscendC::TPosition from, AscendC::TPosition to, int most_queued)
        : Buffers{from},
          producer(producer_at(from)),
          consumer(consumer_at(to)),
          depth(most_queued ? most_queued : kMost) {}

    template <typename T>
    AscendC::LocalTensor<T> AllocTensor(Site site = here()) {
        for (int tried = 0; tried < count; ++tried) {
            const int index = next++ % count;
            if (taken[index]) continue;
            taken[index] = true;
            take_signal(&taken[index], producer);
            return {place(index), position};
        }
        fail(Fault::Bounds, site, "AllocTensor finds none of the queue's %d buffers free", count);
    }

    template <typename T>
    bool EnQue(const AscendC::LocalTensor<T>& tensor, Site site = here()) {
        if (tail - head == depth)
            fail(Fault::Bounds, site, "EnQue on a queue that already holds its depth of %d", depth);
        const int index = order[tail++ % kMost] = index_of(tensor.place, site);
        give_signal(&taken[index], producer);
        return true;
    }

    template <typename T>
    AscendC::LocalTensor<T> DeQue(Site site = here()) {
        if (head == tail) fail(Fault::Deadlock, site, "DeQue on an empty queue");
        const int index = order[head++ % kMost];
        take_signal(&taken[index], consumer);
        return {place(index), position};
    }

    template <typename T>
    void FreeTensor(const AscendC::LocalTensor<T>& tensor, Site site = here()) {
        const int index = index_of(tensor.place, site);
        give_signal(&taken[index], consumer);
        taken[index] = false;
    }

    bool HasTensorInQue() const { return head != tail; }
    bool VacantInQue() const { return tail - head < depth; }
    int32_t GetTensorCountInQue() const { return tail - head; }

    void FreeAllEvent() {
        for (int index = 0; index < count; ++index) take_signal(&taken[index], producer);
    }

private:
    int index_of(Place tensor, Site site) const {
        const uint64_t index = bytes ? (tensor.address - first.address) / bytes : kMost;
        if (tensor.space != first.space || index >= uint64_t(count) || !taken[index]) {
            fail(Fault::Bounds, site, "the tensor is not one that this queue has handed out");
        }
        return static_cast<int>(index);
    }

    Pipe producer, consumer;
    int depth, next = 0, head = 0, tail = 0;
    bool taken[kMost] = {};
    int order[kMost] = {};
};

// Hands out each memory from the bottom up.
class Allocator {
public:
    bool InitBuffer(Buffers& buffers, uint32_t bytes, Site site = here()) {
        return InitBuffer(buffers, 1, bytes, site);
    }

    bool InitBuffer(Buffers& buffers, int count, uint32_t bytes, Site site = here()) {
        check_field("InitBuffer", "num", count, 1, Buffers::kMost, site);
        const Space space = space_of(buffers.position);
        uint64_t& top = used[static_cast<int>(space)];
        buffers.bytes = AscendC::AlignUp(bytes, AscendC::ONE_BLK_SIZE);
        buffers.count = count;
        buffers.first = place_tensor(space, top, uint64_t{buffers.bytes} * count, site);
        top = buffers.first.bound;
        return true;
    }

    void Reset() {
        pipe_barrier(Pipe::All);
        for (uint64_t& top : used) top = 0;
    }

private:
    uint64_t used[static_cast<int>(Space::None) + 1] = {};
};

}  // namespace emulator

namespace AscendC {

using TEventID = int8_t;

template <TPosition from, TPosition to, int32_t most_queued, auto mask = 0>
struct TQueBind : emulator::Queue {
    TQueBind() : Queue(from == TPosition::GM ? to : from, to == TPosition::GM ? from : to, most_queued) {}
};

template <TPosition at, int32_t most_queued, auto mask = 0>
struct TQue : TQueBind<at, at, most_queued, mask> {};

template <TPosition at = TPosition::VECCALC>
struct TBuf : emulator::Buffers {
    TBuf() : Buffers{at} {}

    template <typename T>
    LocalTensor<T> Get() const {
        return {place(0), at};
    }

    template <typename T>
    LocalTensor<T> Get(uint32_t elements, emulator::Site site = emulator::here()) const {
        return GetWithOffset<T>(elements, 0, site);
    }

    template <typename T>
    LocalTensor<T> GetWithOffset(uint32_t elements, uint32_t offset, emulator::Site site = emulator::here()) const {
        emulator::check_field("TBuf::Get", "the end in bytes", offset + elements * sizeof(T), 0, bytes, site);
        return {at, static_cast<uint32_t>(first.address + offset), elements, site};
    }
};

class TPipe : public emulator::Allocator {
public:
    TPipe() { Init(); }

    void Init() { emulator::core_local<TPipe*>() = this; }
    void Destroy() { Reset(); }

    template <HardEvent event>
    TEventID FetchEventID() const {
        return FetchEventID(event);
    }
    TEventID FetchEventID(HardEvent event) const {
        return static_cast<TEventID>(__builtin_ctz(~events[static_cast<int>(event)]));
    }

    template <HardEvent event>
    TEventID AllocEventID() {
        const TEventID id = FetchEventID(event);
        events[static_cast<int>(event)] |= 1u << id;
        return id;
    }

    template <HardEvent event>
    void ReleaseEventID(TEventID id) {
        events[static_cast<int>(event)] &= ~(1u << id);
    }

private:
    uint32_t events[static_cast<int>(HardEvent::MAX)] = {};
};

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() { return emulator::core_local<AscendC::TPipe*>(); }
