#include <nanobind/stl/tuple.h>

#include "python/native/module.h"

namespace moe::python {
namespace {

using Logits = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

/// Each call shares the model, so that closing it on another thread takes effect when the call is over.
class ModelHandle {
public:
    ModelHandle(const Text& path, const Text& hub_name, const Text& cache_folder, const Wishes& wishes) {
        const moe_source source = {sizeof source, c_text(path), c_text(hub_name), c_text(cache_folder), 0};
        without_gil([&] { model_ = std::make_shared<Model>(source, wishes.for_c(), listener()); });
    }

    std::shared_ptr<Model> share() const {
        if (!model_) {
            raise_error(MOE_OUT_OF_TURN, "the model is closed");
        }
        return model_;
    }

    template <class Call>
    auto released(const Call& call) const {
        decltype(call(*model_)) result;
        without_gil([&, model = share()] { result = call(*model); });
        return result;
    }

    void close() { model_.reset(); }

private:
    std::shared_ptr<Model> model_;
};

std::string_view view_of(const nb::bytes& bytes) {
    return {bytes.c_str(), bytes.size()};
}

nb::bytes bytes_of(std::string_view view) {
    return nb::bytes(view.data(), view.size());
}

/// The logits are those of the last tokens, as many as there are rows.
void decode(const ModelHandle& self, int32_t sequence, const std::vector<int32_t>& ids, const Logits& logits) {
    const std::shared_ptr<Model> model = self.share();
    const size_t rows = logits.size() / model->info().vocabulary;
    std::vector<moe_token> tokens;
    tokens.reserve(ids.size());
    for (const int32_t id : ids) {
        tokens.push_back({sequence, id, tokens.size() + rows >= ids.size()});
    }
    without_gil(
        [&] { check(moe_model_decode(model->get(), tokens.data(), tokens.size(), logits.data(), logits.size())); });
}

nb::dict advised_sampling(const ModelHandle& self) {
    const moe_sampling advice = self.share()->sampling();
    nb::dict fields;
    fields["seed"] = advice.seed;
    fields["temperature"] = advice.temperature;
    fields["top_k"] = advice.top_k;
    fields["top_p"] = advice.top_p;
    fields["min_p"] = advice.min_p;
    fields["presence_penalty"] = advice.presence_penalty;
    fields["frequency_penalty"] = advice.frequency_penalty;
    fields["repeat_penalty"] = advice.repeat_penalty;
    fields["repeat_last_n"] = advice.repeat_last_n;
    return fields;
}

using SamplingFields = std::tuple<uint64_t, float, int32_t, float, float, float, float, float, int32_t>;

void bind_answer(nb::module_& module) {
    nb::class_<AnswerStream>(module, "Answer")
        .def(
            "__init__",
            [](AnswerStream* self, const ModelHandle& model, const std::string& json, const SamplingFields& fields,
               std::optional<int32_t> sequence, bool is_turn) {
                const auto sampling = std::apply(
                    [](auto... values) {
                        return moe_sampling{sizeof(moe_sampling), values...};
                    },
                    fields);
                const moe_request request = {sizeof request, json.c_str(), &sampling,
                                             (sequence ? MOE_REQUEST_SEQUENCE : 0) | (is_turn ? MOE_REQUEST_TURN : 0),
                                             sequence.value_or(0)};
                without_gil([&, shared = model.share()] { new (self) AnswerStream(*shared, request); });
            },
            nb::keep_alive<1, 2>())
        .def("next", [](AnswerStream& self) {
            moe_part part{};
            without_gil([&] { part = self.next(); });
            return nb::make_tuple(part.kind, nb::str(part.text, part.length), part.arguments, part.prompt_tokens,
                                  part.cached_tokens, part.generated_tokens, part.drafted_tokens, part.accepted_tokens);
        });
}

}  // namespace

void bind_model(nb::module_& module) {
    using Self = const ModelHandle&;
    nb::class_<ModelHandle>(module, "Model")
        .def(nb::init<const Text&, const Text&, const Text&, const Wishes&>())
        .def("close", &ModelHandle::close)
        .def("info",
             [](Self self) {
                 const moe_model_info info = self.share()->info();
                 return nb::make_tuple(info.architecture, info.vocabulary, fields_of(PlanView(info.plan)));
             })
        .def("sampling", advised_sampling)
        .def("tokenize",
             [](Self self, const nb::bytes& text, bool special, bool bos) {
                 const uint32_t flags = (special ? MOE_TOKENIZE_SPECIAL : 0) | (bos ? MOE_TOKENIZE_BOS : 0);
                 return self.released([&, view = view_of(text)](Model& model) { return model.tokenize(view, flags); });
             })
        .def("piece", [](Self self, int32_t token) { return bytes_of(self.share()->piece(token)); })
        .def("chat",
             [](Self self, const std::string& messages, const std::string& variables) {
                 return bytes_of(self.released([&](Model& model) { return model.chat(messages, variables); }));
             })
        .def("decode", decode, nb::arg(), nb::arg(), nb::arg().noconvert())
        .def("length", [](Self self, int32_t sequence) { return self.share()->length(sequence); })
        .def("clear", [](Self self, int32_t sequence) { self.share()->clear(sequence); })
        .def("save",
             [](Self self, int32_t sequence) {
                 return bytes_of(self.released([&](Model& model) { return model.save(sequence); }));
             })
        .def("restore", [](Self self, const nb::bytes& saved, int32_t sequence) {
            without_gil([&, model = self.share(), view = view_of(saved)] { model->restore(view, sequence); });
        });
    bind_answer(module);
}

}  // namespace moe::python
