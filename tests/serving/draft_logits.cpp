// draft_logits MODEL IDS OUT [HEAD]: the MTP head's logits after each token, and then those of a second draft.
#include <fstream>
#include <iterator>

#include "libmoe/model/decoder.h"
#include "libmoe/model/footprint.h"

int main(int count, char** arguments) try {
    using namespace moe;
    if (count < 4) {
        return 2;
    }
    std::ifstream ids(arguments[2]);
    const std::vector<int32_t> tokens(std::istream_iterator<int32_t>{ids}, {});
    const GgufFile file(arguments[1]), head_file(arguments[count > 4 ? 4 : 1]);
    Description model = describe(file);
    model.drafter = std::make_shared<Description>(describe_mtp_head(head_file, model));
    Plan plan;
    plan.limits = {static_cast<int>(tokens.size()) + 2, 1, max_decode_tokens, {}, 1, 2};
    plan.layers.resize(model.layers.size());
    plan.nodes = {{}};
    plan.sizes = sizes_with_drafter_of(model, plan.limits, plan.nodes);
    cpu::Processor processor(plan.nodes);
    Decoder decoder(model, plan, processor, {});

    std::ofstream output(arguments[3], std::ios::binary);
    for (int position = 0; position < std::ssize(tokens); ++position) {
        Draft draft = {0, {}, tokens[position]};
        for (Draft* own = &draft; draft.tokens.size() < 2;) {  // The second must leave no trace.
            decoder.extend({&own, 1});
            if (const std::span row = std::as_bytes(decoder.draft_logits());
                draft.tokens.size() == 1 || position + 1 == std::ssize(tokens)) {
                output.write(reinterpret_cast<const char*>(row.data()), std::ssize(row));
            }
        }
        decoder.decode({{{0, position, tokens[position]}}}, {});
    }
    return output.flush() ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
