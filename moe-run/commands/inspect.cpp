#include <fmt/format.h>

#include <map>
#include <numeric>

#include "libmoe/model/footprint.h"
#include "moe-run/setup.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

void print_row(std::string_view label, std::string_view value) {
    print(fmt::format("{:<18}{}\n", label, value));
}

/// One short line. The file is untrusted, so its text may not steer the terminal.
std::string short_line(std::string_view text) {
    constexpr size_t longest = 70;
    std::string line(text.substr(0, longest));
    std::replace_if(
        line.begin(), line.end(), [](unsigned char byte) { return byte < ' '; }, ' ');
    return printable(line) + (text.size() > longest ? "..." : "");
}

struct ValueText {
    std::string operator()(int64_t value) const { return std::to_string(value); }
    std::string operator()(double value) const { return fmt::format("{:g}", value); }
    std::string operator()(const std::string& value) const { return short_line(value); }

    template <class T>
    std::string operator()(const std::vector<T>& values) const {
        return values.size() > 8 ? fmt::format("[{} values]", values.size())
                                 : short_line(fmt::format("[{}]", fmt::join(values, ", ")));
    }
};

int64_t weights_in(const TensorInfo& tensor) {
    return std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
}

void print_file(const GgufFile& file, bool tensors) {
    for (const auto& [key, value] : file.metadata().entries()) {
        print(fmt::format("{:<49} {}\n", short_line(key), std::visit(ValueText(), value)));
    }
    std::map<std::string, int64_t> weights_by_type;
    for (const TensorInfo& tensor : file.tensors()) {
        weights_by_type[tensor.type_name()] += weights_in(tensor);
        if (tensors) {
            print(fmt::format("{:<49} {:<8} [{}]\n", short_line(tensor.name), tensor.type_name(),
                              fmt::join(tensor.shape, ", ")));
        }
    }
    print("\n");
    print_row("file", fmt::format("{} in {} part{}, {} tensors", format_bytes(file.size_bytes()), file.parts().size(),
                                  file.parts().size() == 1 ? "" : "s", file.tensors().size()));
    for (const auto& [type, weights] : weights_by_type) {
        print_row(type, fmt::format("{:.1f} M weights", static_cast<double>(weights) / 1e6));
    }
}

size_t dense_bytes(const Description& model, int context, int sequences) {
    size_t size_bytes = 0;
    for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
        size_bytes += bytes_of<Layer>(model, layer, Limits{context, sequences, 1});
    }
    return size_bytes;
}

size_t state_bytes(const Description& model, int context) {
    return dense_bytes(model, context, 1) - dense_bytes(model, context, 0);
}

void print_model(const Description& model) {
    size_t recurrent_layers = 0;
    size_t expert_bytes = 0;
    size_t visited_bytes = 0;
    for (const LayerDescription& layer : model.layers) {
        recurrent_layers += std::holds_alternative<DeltaDescription>(layer.mixer) ? 1 : 0;
        if (layer.routed) {
            expert_bytes += layer.routed->layout().expert_bytes() * layer.routed->experts;
            visited_bytes += layer.routed->layout().expert_bytes() * layer.routed->experts_used;
        }
    }
    print_row("architecture", model.architecture);
    print_row("layers", fmt::format("{} with attention, {} with DeltaNet", model.layers.size() - recurrent_layers,
                                    recurrent_layers));
    print_row("dense weights", format_bytes(dense_bytes(model, 0, 0) + bytes_of<OutputHead>(model, nullptr)));
    if (const std::optional<RoutedDescription>& routed = model.layers.back().routed) {
        print_row("routed experts", fmt::format("{}; a token reads {}: {} of {} in a layer", format_bytes(expert_bytes),
                                                format_bytes(visited_bytes), routed->experts_used, routed->experts));
    }
    constexpr int sample_tokens = 1 << 16;  // beyond any window
    const size_t state = state_bytes(model, sample_tokens);
    const size_t growth = state_bytes(model, 2 * sample_tokens) - state;
    print_row("sequence state",
              fmt::format("{}, and {} a token", format_bytes(state - growth), format_bytes(growth / sample_tokens)));
}

}  // namespace

void run(const InspectCommand& options) {
    const GgufFile file = hub::open_header(options.model, hub_options());
    print_file(file, options.tensors);
    if (!file.tensors().empty()) {
        print_model(describe(file));
    }
}

}  // namespace moe::program
