#pragma once

#include <array>

#include "cpu/memory.h"
#include "cpu/processor.h"

namespace moe::cpu {

/// A batch of tokens in the forms that matrices take. Each form is made once, however many matrices want it.
class ProductInputs {
public:
    ProductInputs(Processor& processor, int max_tokens, int max_columns) : processor_(processor) {
        for (const InputForm form : rounded_forms) {
            memory_[static_cast<int>(form)] =
                Array<std::byte>(max_tokens * input_bytes(form, max_columns), processor.workers.shared_memory());
        }
    }

    static size_t size_bytes(int max_tokens, int max_columns) {
        size_t size = 0;
        for (const InputForm form : rounded_forms) {
            size += max_tokens * input_bytes(form, max_columns);
        }
        return size;
    }

    void reset(ConstRows tokens) {
        tokens_ = tokens;
        forms_ = {};
        forms_[static_cast<int>(InputForm::floats)] = {reinterpret_cast<const std::byte*>(tokens.data), tokens.count, 0,
                                                       static_cast<int>(tokens.stride * sizeof(float))};
    }

    /// The tokens for a matrix of this type. They stay valid until the next `reset`.
    RowsOf<const std::byte> for_type(WeightType type) {
        const InputForm form = input_form(type);
        RowsOf<const std::byte>& made = forms_[static_cast<int>(form)];
        if (made.data == nullptr) {
            const auto rows = dense_rows(memory_[static_cast<int>(form)].data(), tokens_.count,
                                         static_cast<int>(input_bytes(form, tokens_.width)));
            processor_.for_rows(tokens_.count, tokens_.width, [&](int token) {
                processor_.kernels.round_input(form, tokens_[token], tokens_.width, rows[token]);
            });
            made = rows;
        }
        return made;
    }

private:
    static constexpr std::array rounded_forms = {InputForm::narrow_blocks, InputForm::wide_blocks,
                                                 InputForm::byte_blocks};

    Processor& processor_;
    std::array<Array<std::byte>, rounded_forms.size() + 1> memory_;
    ConstRows tokens_;
    std::array<RowsOf<const std::byte>, rounded_forms.size() + 1> forms_;
};

}  // namespace moe::cpu
