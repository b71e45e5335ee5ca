#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "tests/support/support.h"

namespace {

constexpr int skip_status = 77;
bool skipped = false;
bool has_run_nothing = false;

/// doctest counts a run as passed even if its filter matches no case.
struct CaseCounter final : doctest::ConsoleReporter {
    using ConsoleReporter::ConsoleReporter;

    void test_run_end(const doctest::TestRunStats& run) override {
        ConsoleReporter::test_run_end(run);
        has_run_nothing = run.numTestCasesPassingFilters == 0;
    }
};

}  // namespace

void moe::test::skip(std::string_view reason) {
    std::cout << "SKIPPED: " << reason << '\n';
    skipped = true;
}

int main(int argc, char** argv) {
    doctest::registerReporter<CaseCounter>("counting", 0, true);
    doctest::Context context;
    context.setOption("reporters", "counting");
    context.applyCommandLine(argc, argv);
    const int status = context.run();
    if (has_run_nothing) {
        std::cout << "No test case matches the filter\n";
        return 1;
    }
    return status == 0 && skipped ? skip_status : status;
}
