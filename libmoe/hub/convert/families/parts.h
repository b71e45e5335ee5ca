// The parts that families of checkpoints have in common. Those that add tensors also add the keys for their sizes.
#pragma once

#include "libmoe/hub/convert/families/sketch.h"

namespace moe::hub {

using enum Treatment;

struct Heads {
    int64_t queries;
    int64_t keys;
    int64_t width;
};

/// Of a model whose layers all have the same.
Heads sketch_heads(Sketch& sketch);
void require_whole_context(const Sketch& sketch);

/// The settings of RoPE for a kind of layer. transformers 5 gathers in `rope_parameters` what version 4 keeps in
/// `rope_scaling` and at the top level.
class RopeSettings {
public:
    explicit RopeSettings(const Sketch& sketch, std::string_view kind = "");

    Field operator[](std::string_view setting) const { return own_[setting].or_else(sketch_[setting]); }
    Field scaling() const { return own_["rope_type"].or_else(own_["type"]); }
    bool scales_by(std::string_view name) const { return scaling().string("default") == name; }
    /// How many of a head's values turn.
    int64_t turned(int64_t head_width, float usual_share) const;

private:
    const Sketch& sketch_;
    Field own_;
};

/// The base, and the values of a head that turn. Only Llama may scale them.
void sketch_rope(Sketch& sketch, int64_t head_width, float usual_base = 1e4F, float usual_share = 1);
std::vector<float> llama3_rope_divisors(const RopeSettings& rope, double base, int64_t turned);
/// It refuses any other scaling.
void sketch_yarn(Sketch& sketch, const RopeSettings& rope);

struct AttentionForm {
    Order order = as_stored;  ///< of the queries and keys
    int64_t rows_a_query = 1;
    std::optional<Treatment> norms = {};
    bool has_values = true;
};

void sketch_attention(Sketch& sketch, const Heads& heads, const AttentionForm& form);
void sketch_norms(Sketch& sketch, const std::string& second_name = "ffn_norm", Treatment treatment = exact);

/// What checkpoints call the gate, up and down matrices.
using NetworkNames = std::array<const char*, 3>;
constexpr NetworkNames usual_names = {"gate_proj", "up_proj", "down_proj"};
constexpr NetworkNames numbered_names = {"w1", "w3", "w2"};

/// `ending` is that of the GGUF names.
void sketch_network(Sketch& sketch, const std::string& ending, int64_t width, const std::string& stem,
                    const NetworkNames& names = usual_names);
void sketch_dense_network(Sketch& sketch);

struct Experts {
    int64_t count;
    int64_t used;
    int64_t width;
};

Experts sketch_expert_sizes(Sketch& sketch, const Field& count, const Field& used, const Field& width);
/// Of a softmax router in every layer.
Experts sketch_softmax_experts(Sketch& sketch, std::string_view width_setting, bool usually_normalised = true);
/// They may be stored one by one, or stacked with the gate and up matrices fused.
void sketch_experts(Sketch& sketch, const Experts& experts, const std::string& stem,
                    const NetworkNames& names = usual_names, Treatment treatment = rounded);

/// The keys of DeepSeek's routers and shared experts. Returns the width of the latter.
int64_t sketch_biased_router(Sketch& sketch, const Experts& experts, uint32_t gating_function);
/// The keys and tensors of a connection whose streams are balanced, if its names start so.
void sketch_balanced_streams(Sketch& sketch, const std::string& name);

// One function for each family. `blueprint.cpp` lists them by class.
void sketch_deepseek2(Sketch& sketch);
void sketch_deepseek4(Sketch& sketch);
void sketch_gemma4(Sketch& sketch);
void sketch_glm5_next(Sketch& sketch);
void sketch_granite(Sketch& sketch);
void sketch_llama(Sketch& sketch);
void sketch_mixtral(Sketch& sketch);
void sketch_qwen(Sketch& sketch);
void sketch_qwen_hybrid(Sketch& sketch);
void sketch_qwen4exp(Sketch& sketch);
void sketch_step35(Sketch& sketch);

}  // namespace moe::hub
