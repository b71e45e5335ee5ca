#include "tests/emulator/machine.h"

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <cstring>
#include <new>
#include <thread>

namespace moe::emulator {
namespace {

/// One task in this many runs as soon as it is queued, and after one in this many the queues change places.
constexpr unsigned eager_odds = 64;
constexpr unsigned reorder_odds = 8;
constexpr std::chrono::microseconds nap{100};
constexpr std::chrono::seconds timeout{15};
constexpr std::align_val_t pinned_alignment{256};

std::mutex machine_mutex;
std::optional<Machine> the_machine;
thread_local int current_index = 0;
thread_local bool in_call = false;

/// Keeps open only the memory of one GPU and its peers, so that no GPU's work can touch another's.
class OpenGpu {
public:
    OpenGpu() = default;
    OpenGpu(const OpenGpu&) = delete;
    OpenGpu& operator=(const OpenGpu&) = delete;
    ~OpenGpu() { change_to(nullptr); }

    void change_to(Gpu* gpu) {
        if (gpu != gpu_ && gpu_ != nullptr) {
            set_open(*gpu_, false);
        }
        if (gpu != gpu_ && gpu != nullptr) {
            set_open(*gpu, true);
        }
        gpu_ = gpu;
    }

private:
    static void set_open(Gpu& gpu, bool open) {
        gpu.memory.set_open(open);
        for (Gpu* peer : gpu.peers) {
            peer->memory.set_open(open);
        }
    }

    Gpu* gpu_ = nullptr;
};

}  // namespace

bool Mark::passed() const {
    return queue == nullptr || queue->done >= position;
}

Machine::Machine(Setup wanted) : setup(std::move(wanted)), random(std::mt19937(setup.seed)()) {
    for (const size_t total_bytes : setup.gpu_bytes) {
        gpus_.emplace_back(total_bytes, setup.is_header_only);
    }
}

Machine::~Machine() {
    for (const auto& queue : queues_) {
        queue->tasks.clear();  // their marks may hold each other's queues
    }
    for (const auto& [start, size_bytes] : pinned_) {
        operator delete(start, pinned_alignment);
    }
}

Gpu& Machine::gpu(int index) {
    require(setup.driver_version / 1000 >= CUDART_VERSION / 1000, cudaErrorInsufficientDriver,
            "the driver is too old for this runtime");
    require(!gpus_.empty(), cudaErrorNoDevice, "there is no device");
    require(index >= 0 && index < static_cast<int>(gpus_.size()), cudaErrorInvalidDevice, "there is no such device");
    return gpus_[index];
}

void Machine::select(int index) {
    Gpu& chosen = gpu(index);
    if (!chosen.has_context) {
        chosen.memory.charge(context_bytes);
        map_registered(chosen, registered_bytes_);
        chosen.has_context = true;
        ++counts.contexts;
    }
    current_index = index;
}

int Machine::selected() {
    return current_index;
}

Gpu& Machine::current_gpu() {
    select(current_index);
    Gpu& current = gpus_[current_index];
    if (current.fault) {
        throw Fault(*current.fault);
    }
    return current;
}

void Machine::admit(Call call) {
    ++(call == Call::allocation ? counts.allocations : counts.launches);
    const auto countdown = countdowns_.find(call);
    if (countdown != countdowns_.end() && countdown->second-- == 0) {
        throw Fault(call == Call::allocation ? cudaErrorMemoryAllocation : cudaErrorLaunchOutOfResources,
                    "a planted failure");
    }
}

void Machine::load(Gpu& gpu, const void* code, size_t size_bytes) {
    if (!gpu.loaded_kernels.contains(code)) {
        for (const auto& queue : std::vector(queues_)) {
            run_until(setup.loading_drains && queue->gpu == &gpu ? queue->end() : Mark());
        }
        gpu.memory.charge(size_bytes);
        gpu.loaded_kernels.insert(code);
    }
}

void Machine::map_registered(Gpu& gpu, size_t size_bytes) const {
    const size_t needed_bytes = size_bytes / setup.page_table_ratio;
    gpu.memory.charge(needed_bytes - std::min(needed_bytes, gpu.page_table_bytes));
    gpu.memory.refund(gpu.page_table_bytes - std::min(needed_bytes, gpu.page_table_bytes));
    gpu.page_table_bytes = needed_bytes;
}

void Machine::register_memory(std::byte* start, size_t size_bytes) {
    require(setup.can_register, cudaErrorOperatingSystem, "the system refuses to lock pages");
    const auto next = registered_.lower_bound(start);
    require(size_bytes > 0, cudaErrorInvalidValue, "the range is empty");
    require(!registered_.hold(start, 1) && (next == registered_.end() || next->first >= start + size_bytes),
            cudaErrorHostMemoryAlreadyRegistered, "part of the range is registered already");
    is_past_quota_ = registered_bytes_ + size_bytes > setup.registration_quota_bytes;
    require(!is_past_quota_, cudaErrorMemoryAllocation, "out of memory");
    for (Gpu& gpu : gpus_) {
        map_registered(gpu, gpu.has_context ? registered_bytes_ + size_bytes : 0);
    }
    registered_[start] = size_bytes;
    registered_bytes_ += size_bytes;
}

void Machine::unregister_memory(std::byte* start) {
    const auto range = registered_.extract(start);
    require(!range.empty(), cudaErrorHostMemoryNotRegistered, "the range is not registered");
    registered_bytes_ -= range.mapped();
    is_past_quota_ = false;
    for (Gpu& gpu : gpus_) {
        map_registered(gpu, gpu.has_context ? registered_bytes_ : 0);
    }
}

std::byte* Machine::allocate_pinned(size_t size_bytes) {
    auto* start = static_cast<std::byte*>(operator new(size_bytes, pinned_alignment, std::nothrow));
    require(start != nullptr, cudaErrorMemoryAllocation, "out of memory");
    std::memset(start, setup.is_header_only ? 0 : poison_byte, size_bytes);
    pinned_[start] = size_bytes;
    return start;
}

void Machine::free_pinned(void* start) {
    require(pinned_.erase(static_cast<std::byte*>(start)) == 1, cudaErrorInvalidValue, "the memory is not pinned");
    operator delete(start, pinned_alignment);
}

Gpu* Machine::owner_of(const void* address) {
    const auto found =
        std::find_if(gpus_.begin(), gpus_.end(), [&](const Gpu& gpu) { return gpu.memory.spans(address); });
    return found == gpus_.end() ? nullptr : &*found;
}

bool Machine::reaches(const Gpu& gpu, const void* start, size_t size_bytes) const {
    return gpu.memory.allocations().hold(start, size_bytes) || pinned_.hold(start, size_bytes);
}

cudaStream_t Machine::create_queue() {
    Gpu& current = current_gpu();
    Queue& created = *queues_.emplace_back(std::make_shared<Queue>());
    created.gpu = &current;
    return reinterpret_cast<cudaStream_t>(&created);
}

Queue& Machine::queue(cudaStream_t stream) {
    require(stream != nullptr, cudaErrorNotSupported, "the default stream is not emulated");
    const auto found = std::find_if(queues_.begin(), queues_.end(), [&](const auto& candidate) {
        return reinterpret_cast<cudaStream_t>(candidate.get()) == stream;
    });
    require(found != queues_.end(), cudaErrorInvalidResourceHandle, "there is no such stream");
    return **found;
}

void Machine::destroy_queue(cudaStream_t stream) {
    const Mark end = queue(stream).end();
    run_until(end);
    std::erase(queues_, end.queue);
}

void Machine::enqueue(Queue& queue, Task task) {
    ++counts.queued;
    if (queue.captured) {
        queue.captured->push_back(std::move(task));
        return;
    }
    queue.tasks.push_back(std::move(task));
    if (queue.tasks.size() > setup.queue_depth) {
        run_until({queue.shared_from_this(), queue.end().position - setup.queue_depth});
    }
    if (random() % eager_odds == 0) {
        run_tasks([&] { return queue.tasks.empty(); });
    }
}

bool Machine::run_tasks(const std::function<bool()>& is_enough) {
    const auto can_move = [](const std::shared_ptr<Queue>& queue) {
        const Task* next = queue->tasks.empty() ? nullptr : &queue->tasks.front();
        return next != nullptr && next->after.passed() && (!next->may_start || queue->gpu->fault || next->may_start());
    };
    OpenGpu open;
    for (bool first = true; !is_enough(); first = false) {
        if (first || random() % reorder_odds == 0) {
            std::shuffle(queues_.begin(), queues_.end(), random);
        }
        const auto found = std::find_if(queues_.begin(), queues_.end(), can_move);
        if (found == queues_.end()) {
            return false;
        }
        Queue& queue = **found;
        const Task task = std::move(queue.tasks.front());
        queue.tasks.pop_front();
        ++queue.done;
        if (task.run && !queue.gpu->fault) {
            open.change_to(queue.gpu);
            try {
                task.run();
            } catch (const Fault& fault) {
                queue.gpu->fault = fault;
            }
        }
    }
    return true;
}

void Machine::run_until(const Mark& mark) {
    for (int naps = 0; !run_tasks([&] { return mark.passed(); }); ++naps) {
        std::this_thread::sleep_for(nap);
        if (naps == timeout / nap) {
            mark.queue->gpu->fault = Fault(cudaErrorLaunchTimeout, "a real card would hang here, waiting for a flag");
        }
    }
}

void Machine::run_in_background(const Mark& mark) {
    static std::condition_variable_any has_work;
    static const std::jthread thread([](const std::stop_token& stop) {
        std::unique_lock lock(machine_mutex);
        while (has_work.wait(lock, stop, [] { return the_machine->advance_background(); }) && !stop.stop_requested()) {
            lock.unlock();
            std::this_thread::sleep_for(nap);
            lock.lock();
        }
    });
    background_.push_back(mark);
    has_work.notify_one();
}

bool Machine::advance_background() {
    for (const Mark& mark : background_) {
        run_tasks([&] { return mark.passed(); });
    }
    std::erase_if(background_, std::mem_fn(&Mark::passed));
    return !background_.empty();
}

void Machine::run_awhile() {
    unsigned tasks_left = random() % 2 == 0 ? UINT_MAX : random() % 32;
    run_tasks([&] { return tasks_left-- == 0; });
}

void Machine::forbid_in_capture() {
    for (const auto& queue : queues_) {
        queue->capture_is_invalid = queue->captured.has_value();
        require(!queue->captured, cudaErrorStreamCaptureUnsupported, "this call is not allowed during a capture");
    }
}

LockedMachine::LockedMachine()
    : lock_(machine_mutex), machine_(the_machine ? &*the_machine : &the_machine.emplace(setup_from_environment())) {
    in_call = true;
}

LockedMachine::~LockedMachine() {
    in_call = false;
}

bool is_in_call() {
    return in_call;
}

void break_gpu(int device) {
    LockedMachine()->gpu(device).fault = Fault(cudaErrorLaunchFailure, "a planted breakdown");
}

void lose_uploads() {
    LockedMachine()->loses_uploads = true;
}

void reset(const Setup& setup) {
    const std::scoped_lock lock(machine_mutex);
    the_machine.emplace(setup);
    current_index = 0;
}

void change_flags(Flags flags) {
    LockedMachine()->setup.flags = flags;
}

void fail_after(Call call, int successes) {
    LockedMachine()->fail_after(call, successes);
}

size_t peak_bytes(int device) {
    return LockedMachine()->gpu(device).memory.peak_bytes();
}

Counts counts() {
    return LockedMachine()->counts;
}

}  // namespace moe::emulator
