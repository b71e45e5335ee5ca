#include <algorithm>

#include "python/native/module.h"

namespace moe::python {
namespace {

using Logits = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

/// Each call shares the model, so that closing it on another thread takes effect when the call is over.
class SharedModel {
public:
    SharedModel(const std::string& path, const Wishes& wishes) {
        without_gil([&] { model_ = std::make_shared<Model>(path, wishes.for_c(), listener()); });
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
void decode(const SharedModel& self, int32_t sequence, const std::vector<int32_t>& ids, const Logits& logits) {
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

nb::dict advised_sampling(const SharedModel& self) {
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

void bind_text(nb::module_& module) {
    nb::class_<TokenSampler>(module, "Sampler")
        .def("__init__",
             [](TokenSampler* self, uint64_t seed, float temperature, int32_t top_k, float top_p, float min_p,
                float presence, float frequency, float repeat, int32_t last_n) {
                 new (self) TokenSampler({sizeof(moe_sampling), seed, temperature, top_k, top_p, min_p, presence,
                                          frequency, repeat, last_n});
             })
        .def(
            "sample",
            [](TokenSampler& self, const Logits& logits) { return self.sample(logits.data(), logits.size()); },
            nb::call_guard<nb::gil_scoped_release>())
        .def("accept", &TokenSampler::accept);
    nb::class_<ReplyText>(module, "Reply")
        .def("__init__",
             [](ReplyText* self, const SharedModel& model, const std::vector<std::string>& stops, bool is_chat) {
                 std::vector<const char*> texts(stops.size());
                 std::ranges::transform(stops, texts.begin(), [](const std::string& stop) { return stop.c_str(); });
                 new (self) ReplyText(*model.share(), texts, is_chat);
             })
        .def("push", &ReplyText::push)
        .def("flush", &ReplyText::flush)
        .def("has_ended", &ReplyText::has_ended);
}

}  // namespace

void bind_model(nb::module_& module) {
    using Self = const SharedModel&;
    nb::class_<SharedModel>(module, "Model")
        .def(nb::init<const std::string&, const Wishes&>())
        .def("close", &SharedModel::close)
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
    bind_text(module);
}

}  // namespace moe::python
