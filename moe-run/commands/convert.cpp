#include "core/error.h"
#include "core/stopwatch.h"
#include "core/units.h"
#include "moe-run/files/output_file.h"
#include "moe-run/options.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {

void run(const ConvertCommand& options) {
    namespace fs = std::filesystem;
    const std::optional<WeightType> type = hub::converted_type(options.type.value_or(""));
    if (options.type && !type) {
        throw bad_input(
            "--type is \"{}\"; expected F32, F16, BF16 or Q8_0. llama-quantize makes smaller types from those",
            *options.type);
    }
    if (!hub::is_checkpoint(options.folder)) {
        throw bad_input(
            "{} is not a folder with safetensors; for a model on Hugging Face, use -hf OWNER/NAME:TYPE with any other "
            "command",
            options.folder);
    }
    if (fs::exists(options.output_file) && !fs::is_regular_file(options.output_file)) {
        throw bad_input("{} is a folder, a pipe or a device; expected the name of a file", options.output_file);
    }
    check_output(options.output_file,
                 {"a GGUF file", [](std::string_view start) { return start.starts_with("GGUF"); }});
    const Stopwatch stopwatch;
    hub::convert_checkpoint(options.folder, fs::weakly_canonical(options.output_file), type, progress_bar());
    note(fmt::format("Wrote {} to {} in {:.1f} s", format_bytes(fs::file_size(options.output_file)),
                     options.output_file, stopwatch.seconds()));
}

}  // namespace moe::program
