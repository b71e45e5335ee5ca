#include "core/error.h"
#include "moe-run/options.h"
#include "moe-run/terminal/terminal.h"

int main(int argc, char** argv) {
    using namespace moe;
    using namespace moe::program;
    try {
        if (const std::optional<Command> command = parse_command_line({argv + 1, argv + argc})) {
            catch_interrupts();
            std::visit([](const auto& options) { run(options); }, *command);
        }
        return 0;
    } catch (const Error& error) {
        report_error(with_flags(error.what()).c_str());
        return error.kind() == Error::Kind::bad_input ? 2 : 1;
    } catch (const std::bad_alloc&) {
        report_error("out of memory");
    } catch (const std::exception& error) {
        report_error(error.what());
    }
    return 1;
}
