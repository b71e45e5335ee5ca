#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <utility>

#include "python/native/arrays.h"

namespace moe::python {
namespace {

using Code = nb::dlpack::dtype_code;

/// One role's matrices, and what keeps them alive.
struct Weights {
    /// The array, the type of its blocks or None, and the bias or None.
    using Given = std::tuple<nb::object, std::optional<int32_t>, nb::object>;

    Weights(const Given& given, const std::string& name)
        : values(std::get<0>(given), name, 3), block_type(std::get<1>(given)) {
        if (!std::get<2>(given).is_none()) {
            bias = std::make_unique<Array>(std::get<2>(given), name + "_bias", 2);
        }
    }

    int32_t type() const {
        if (block_type) {
            values.require_type(values.has(Code::UInt, 8), "uint8");
            return *block_type;
        }
        const bool is_half = values.has(Code::Float, 16);
        const bool is_brain = values.has(Code::Bfloat, 16);
        values.require_type(is_half || is_brain || values.has(Code::Float, 32),
                            "float32, float16 or bfloat16, or be Quantised");
        return is_half ? MOE_TYPE_F16 : is_brain ? MOE_TYPE_BF16 : MOE_TYPE_F32;
    }

    moe_matrix matrix(size_t experts, int32_t columns) const {
        const size_t rows = values.length(1);
        const size_t row_bytes = values.length(2) * values.item_bytes();
        values.require(!values.is_on_gpu() && (!bias || !bias->is_on_gpu()), "must be in host memory");
        values.require(values.length(0) == experts && experts * rows > 0,
                       "is empty, or has another number of experts than down");
        values.require(row_bytes == moe_row_bytes(type(), columns), "has rows of " + std::to_string(row_bytes) +
                                                                        " bytes, which are not " +
                                                                        std::to_string(columns) + " values");
        const auto is_ascending = [&](size_t axis) {
            return values.length(axis) == 1 || values.stride_bytes(axis) > 0;
        };
        values.require(is_ascending(0) && is_ascending(1) &&
                           (values.length(2) == 1 || std::cmp_equal(values.stride_bytes(2), values.item_bytes())),
                       "is transposed, reversed or broadcast; make it contiguous");
        const size_t expert_stride = values.stride_bytes(0);
        const size_t row_stride = values.stride_bytes(1);
        return {values.data(),
                (experts - 1) * expert_stride + (rows - 1) * row_stride + row_bytes,
                row_stride,
                expert_stride,
                bias ? bias->floats(experts, rows) : nullptr,
                type(),
                0};
    }

    Array values;
    std::optional<int32_t> block_type;
    std::unique_ptr<Array> bias;
};

/// A batch, and what keeps it alive.
struct Batch {
    Batch(const moe_layer& layer, nb::handle x, nb::handle chosen, nb::handle router_weights, nb::handle out,
          uintptr_t stream)
        : input(x, "x", 2),
          ids(chosen, "ids", 2),
          weights(router_weights, "weights", 2),
          result(out.is_none() ? nb::module_::import_("numpy").attr("empty")(
                                     nb::make_tuple(input.length(0), layer.hidden), "float32")
                               : nb::borrow(out)),
          output(result, "out", 2) {
        const size_t tokens = input.length(0);
        for (const Array* array : {&ids, &weights, &output}) {
            array->require(array->is_on_gpu() == input.is_on_gpu(), "must be on the same device as x");
        }
        nb::ndarray<> writable;
        output.require(nb::try_cast(result, writable, false), "is read-only");
        ids.require(ids.length(1) > 0, "names no experts");
        call = {
            sizeof call,
            layer.index,
            input.count(0),
            ids.count(1),
            input.is_on_gpu() ? MOE_MEMORY_CUDA : MOE_MEMORY_HOST,
            input.floats(tokens, layer.hidden),
            narrow_ids(tokens),
            weights.floats(tokens, ids.length(1)),
            const_cast<float*>(output.floats(tokens, layer.hidden)),
            reinterpret_cast<void*>(stream)};  // NOLINT(performance-no-int-to-ptr): as Python's CUDA libraries give it
    }

    const int32_t* narrow_ids(size_t tokens) {
        ids.require_dense(tokens, ids.length(1));
        if (ids.has(Code::Int, 32)) {
            return static_cast<const int32_t*>(ids.data());
        }
        ids.require_type(ids.has(Code::Int, 64) && !ids.is_on_gpu(), "int32, or on the host int64");
        const auto* wide = static_cast<const int64_t*>(ids.data());
        narrowed.resize(tokens * ids.length(1));
        std::transform(wide, wide + narrowed.size(), narrowed.begin(),
                       [](int64_t id) { return std::clamp<int64_t>(id, INT32_MIN, INT32_MAX); });
        return narrowed.data();
    }

    Array input, ids, weights;
    nb::object result;
    Array output;
    std::vector<int32_t> narrowed;
    moe_batch call = {};
};

class Engine {
public:
    /// `gomp_parallel` is 0, or the address of that function of OpenMP's.
    Engine(const Text& placement, uint64_t vram_bytes, int32_t device, int32_t threads, int32_t max_tokens,
           bool reproducible, uintptr_t gomp_parallel)
        : max_tokens_(max_tokens) {
        moe_experts_options options = {
            sizeof options, c_text(placement), vram_bytes, device, threads, max_tokens, 0, reproducible, 0, {},
            listener()};
        if (gomp_parallel != 0) {
            options.thread_pool.context = reinterpret_cast<void*>(gomp_parallel);  // NOLINT(performance-no-int-to-ptr)
            options.thread_pool.run = [](void* parallel, int32_t count, void (*work)(void*), void* argument) {
                reinterpret_cast<void (*)(void (*)(void*), void*, unsigned, unsigned)>(parallel)(work, argument, count,
                                                                                                 0);
            };
        }
        without_gil([&] { experts_ = std::make_unique<Experts>(options); });
    }

    void add(int32_t index, const Weights::Given& gates, const Weights::Given& ups, const Weights::Given& downs,
             int32_t experts_used, int32_t activation) {
        const Weights gate(gates, "gate");
        const Weights up(ups, "up");
        const Weights down(downs, "down");
        const int32_t experts = down.values.count(0);
        const int32_t hidden = down.values.count(1);
        const int32_t width = gate.values.count(1);
        up.values.require(up.values.count(1) == width, "has another number of rows than gate");
        const moe_layer layer = {sizeof layer,
                                 index,
                                 experts,
                                 experts_used,
                                 hidden,
                                 width,
                                 activation,
                                 gate.matrix(experts, hidden),
                                 up.matrix(experts, hidden),
                                 down.matrix(experts, width)};
        const Turn turn(*this);
        without_gil([&] { experts_->add(layer); });
    }

    void add_gguf(const std::string& path, int32_t layer) {
        const Turn turn(*this);
        without_gil([&] { experts_->add_gguf(path, layer); });
    }

    nb::tuple describe(int32_t index) {
        const Turn turn(*this);
        const moe_layer layer = experts_->describe(index);
        return nb::make_tuple(layer.experts, layer.experts_used, layer.hidden, layer.width);
    }

    void submit(int32_t layer, nb::handle x, nb::handle ids, nb::handle weights, nb::handle out, uintptr_t stream) {
        const Turn turn(*this);
        auto batch = std::make_unique<Batch>(experts_->describe(layer), x, ids, weights, out, stream);
        {
            const nb::gil_scoped_release released;
            experts_->submit(batch->call);
        }
        in_flight_ = std::move(batch);
        pass_on_log();
    }

    nb::object wait() {
        const Turn turn(*this);
        const std::unique_ptr<Batch> batch = std::move(in_flight_);
        without_gil([&] { experts_->wait(); });
        return batch->result;
    }

    nb::object run(int32_t layer, nb::handle x, nb::handle ids, nb::handle weights, nb::handle out, uintptr_t stream) {
        const Turn turn(*this);
        const moe_layer shape = experts_->describe(layer);
        const Batch batch(shape, x, ids, weights, out, stream);
        for (int64_t first = 0; first < batch.call.tokens; first += max_tokens_) {
            moe_batch part = batch.call;
            part.tokens = static_cast<int32_t>(std::min<int64_t>(max_tokens_, part.tokens - first));
            part.input += first * shape.hidden;
            part.output += first * shape.hidden;
            part.ids += first * part.experts_used;
            part.weights += first * part.experts_used;
            without_gil([&] { experts_->run(part); });
            if (PyErr_CheckSignals() != 0) {
                throw nb::python_error();
            }
        }
        return batch.result;
    }

    nb::tuple statistics() {
        const Turn turn(*this);
        const moe_statistics all = experts_->statistics();
        return nb::make_tuple(all.layers, all.threads, all.ram_bytes, all.vram_bytes, all.batches, all.tokens,
                              all.visits, all.gpu_batches, all.cache_visits, all.cache_hits, all.cache_uploads,
                              all.streamed, all.cpu_seconds);
    }

    void close() {
        if (experts_) {
            const Turn turn(*this);
            experts_.reset();
            if (std::exchange(in_flight_, nullptr)) {
                raise_error(MOE_CANCELLED, "the engine was closed with a batch in flight");
            }
        }
    }

private:
    /// The GIL guards the flag, which in turn guards the arrays of a batch.
    struct Turn {
        explicit Turn(Engine& owner) : engine(owner) {
            if (!engine.experts_ || std::exchange(engine.is_busy_, true)) {
                raise_error(MOE_OUT_OF_TURN,
                            engine.experts_ ? "another thread is using this engine" : "the engine is closed");
            }
        }
        Turn(const Turn&) = delete;
        Turn& operator=(const Turn&) = delete;
        ~Turn() { engine.is_busy_ = false; }

        Engine& engine;
    };

    int32_t max_tokens_;
    bool is_busy_ = false;
    std::unique_ptr<Batch> in_flight_;
    std::unique_ptr<Experts> experts_;  ///< last, so that it goes first
};

}  // namespace

void bind_experts(nb::module_& module) {
    const auto any = nb::arg().none();
    nb::class_<Engine>(module, "Experts")
        .def(nb::init<Text, uint64_t, int32_t, int32_t, int32_t, bool, uintptr_t>())
        .def("add", &Engine::add)
        .def("add_gguf", &Engine::add_gguf)
        .def("describe", &Engine::describe)
        .def("submit", &Engine::submit, nb::arg(), any, any, any, any, nb::arg())
        .def("run", &Engine::run, nb::arg(), any, any, any, any, nb::arg())
        .def("wait", &Engine::wait)
        .def("statistics", &Engine::statistics)
        .def("close", &Engine::close);
}

}  // namespace moe::python
