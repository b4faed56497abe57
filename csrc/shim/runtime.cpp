#include "runtime.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#define TILEDSL_CALL(runtime, name, ...) (runtime).check(#name, (runtime).api().name(__VA_ARGS__))

namespace tiledsl::acl {
namespace {

void* open_library(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw LoadFailed(dlerror());
    return library;
}

template <typename Function>
bool resolve(void* library, const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    return function != nullptr;
}

}  // namespace

Runtime::Runtime(const std::string& path) {
    void* library = open_library(path);
#define TILEDSL_REQUIRE(name, type) \
    if (!resolve(library, #name, api_.name)) throw LoadFailed(path + " has no " #name);
#define TILEDSL_TRY(name, type) \
    if (!resolve(library, #name, api_.name)) missing_.emplace_back(#name);
    TILEDSL_ACL_REQUIRED(TILEDSL_REQUIRE)
    TILEDSL_ACL_OPTIONAL(TILEDSL_TRY)
    TILEDSL_ACL_SINCE_9(TILEDSL_TRY)
#undef TILEDSL_REQUIRE
#undef TILEDSL_TRY

    const Status status = api_.aclInit(nullptr);
    first_user_ = status == kSuccess;
    if (status == kAlreadyInitialised) {
        take_message();
    } else {
        check("aclInit", status);
    }
}

void Runtime::check(const char* call, Status status) const {
    if (status != kSuccess) throw CallFailed(call, status, take_message());
}

std::string Runtime::take_message() const {
    const char* message = api_.aclGetRecentErrMsg();
    return message != nullptr ? message : "";
}

uint32_t Runtime::device_count() const {
    uint32_t count = 0;
    TILEDSL_CALL(*this, aclrtGetDeviceCount, &count);
    return count;
}

std::string Runtime::soc_name() const {
    const char* name = api_.aclrtGetSocName();
    return name != nullptr ? name : "";
}

void Runtime::close(const std::vector<int32_t>& devices, bool finalise) {
    if (!open_.exchange(false) || !finalise) return;
    if (first_user_) {
        for (int32_t index : devices) api_.aclrtResetDevice(index);
    }
    uint64_t users = 0;
    if (api_.aclFinalizeReference != nullptr) {
        api_.aclFinalizeReference(&users);
    } else if (first_user_) {
        api_.aclFinalize();
    }
}

DeviceScope::DeviceScope(const Device& device) : device_(device) {
    if (!device.runtime->open()) throw LoadFailed("ACL has been shut down, as the process is ending");
    if (device.api().aclrtGetDevice(&previous_) != kSuccess) {
        previous_ = -1;
        device.runtime->take_message();  // or it would be taken for the cause of a later error
    }
    if (previous_ != device.index) TILEDSL_CALL(*device.runtime, aclrtSetDevice, device.index);
}

DeviceScope::~DeviceScope() {
    if (previous_ >= 0 && previous_ != device_.index) device_.api().aclrtSetDevice(previous_);
}

void Resource::close() noexcept {
    if (handle_ != nullptr && destroy_ != nullptr) {
        try {
            DeviceScope scope(device_);
            destroy_(handle_);
        } catch (const std::exception&) {
            // The device or ACL itself is gone, and the resource with it.
        }
    }
    handle_ = nullptr;
}

Handle Resource::handle() const {
    if (handle_ == nullptr) throw std::invalid_argument("this buffer, stream or event has been closed");
    return handle_;
}

Buffer::Buffer(const Device& device, size_t size) : Resource(device, device.api().aclrtFree), size_(size) {
    DeviceScope scope(device_);
    void* address = nullptr;
    TILEDSL_CALL(*device_.runtime, aclrtMalloc, &address, std::max<size_t>(size, 1), kHugePagesFirst);  // 0 is invalid
    handle_ = address;
}

void Buffer::check_size(size_t size) const {
    if (size != size_) throw std::invalid_argument("the array and the buffer differ in size");
}

void Buffer::upload(const void* host, size_t size) {
    check_size(size);
    DeviceScope scope(device_);
    if (size != 0) TILEDSL_CALL(*device_.runtime, aclrtMemcpy, handle(), size, host, size, kHostToDevice);
}

void Buffer::download(void* host, size_t size) const {
    check_size(size);
    DeviceScope scope(device_);
    if (size != 0) TILEDSL_CALL(*device_.runtime, aclrtMemcpy, host, size, handle(), size, kDeviceToHost);
}

void Buffer::fill(uint8_t byte) {
    DeviceScope scope(device_);
    if (size_ != 0) TILEDSL_CALL(*device_.runtime, aclrtMemset, handle(), size_, byte, size_);
}

Stream::Stream(const Device& device) : Resource(device, device.api().aclrtDestroyStream) {
    DeviceScope scope(device_);
    Handle stream = nullptr;
    TILEDSL_CALL(*device_.runtime, aclrtCreateStream, &stream);
    handle_ = stream;
}

void Stream::synchronize(int32_t timeout_ms) {
    DeviceScope scope(device_);
    const Status status = device_.api().aclrtSynchronizeStreamWithTimeout(handle(), timeout_ms);
    // The usual destruction waits for the work, which would hang. Without the forced one, the stream is left behind.
    if (status == kStreamTimeout) destroy_ = device_.api().aclrtDestroyStreamForce;
    device_.runtime->check("aclrtSynchronizeStreamWithTimeout", status);
}

Event::Event(const Device& device) : Resource(device, device.api().aclrtDestroyEvent) {
    if (device_.api().aclrtCreateEventExWithFlag == nullptr) {
        throw LoadFailed("this ACL library has no aclrtCreateEventExWithFlag, which timing needs");
    }
    DeviceScope scope(device_);
    Handle event = nullptr;
    TILEDSL_CALL(*device_.runtime, aclrtCreateEventExWithFlag, &event, kTimingEvent);
    handle_ = event;
}

void Event::record(const Stream& stream) {
    DeviceScope scope(device_);
    TILEDSL_CALL(*device_.runtime, aclrtRecordEvent, handle(), stream.handle());
}

float Event::milliseconds_since(const Event& start) const {
    DeviceScope scope(device_);
    float elapsed = 0;
    TILEDSL_CALL(*device_.runtime, aclrtEventElapsedTime, &elapsed, start.handle(), handle());
    return elapsed;
}

Launcher::Launcher(const Device& device, const std::string& path, const std::string& symbol) : device_(device) {
    DeviceScope scope(device_);  // a library built by bisheng registers its kernel with the runtime as it loads
    if (!resolve(open_library(path), symbol.c_str(), entry_)) throw LoadFailed(path + " has no " + symbol);
}

void Launcher::launch(Handle stream, uint32_t blocks, std::string_view slots, uint32_t count) const {
    std::vector<uint64_t> values(slots.size() / kSlotBytes);
    std::vector<void*> args(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
        std::memcpy(&values[i], slots.data() + i * kSlotBytes, kSlotBytes);
        args[i] = &values[i];
    }

    // A launch returns nothing. If it is refused, only the thread's last error says so.
    DeviceScope scope(device_);
    const auto take_error = device_.api().aclrtGetLastError;
    if (take_error != nullptr) take_error(kThisThread);
    for (uint32_t i = 0; i < count; ++i) entry_(stream, blocks, args.data());
    if (take_error != nullptr) device_.runtime->check("the launch", take_error(kThisThread));
}

}  // namespace tiledsl::acl
