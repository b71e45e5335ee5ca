#pragma once

#include "libmoe/model/decoder.h"
#include "libmoe/text/token.h"
#include "moe-run/files/run_logs.h"
#include "moe-run/problem.h"

namespace moe::program {

/// Tells the user the plan. If the user's flags or rules cost speed, it says how much, and shows a faster command.
void announce(const Plan& plan, PlanInputs inputs);

class LoadedModel {
public:
    /// The logs, if any, must outlive it.
    LoadedModel(const Description& model, const Machine& machine, Plan plan, RunLogs* logs = nullptr);
    ~LoadedModel();

    const Plan& plan() const { return plan_; }
    Decoder& decoder() { return *decoder_; }

    /// Adds tokens to the one sequence, and computes the logits of the last. Ctrl-C stops it part way.
    void feed(std::span<const Token> tokens);

    /// For those who use the decoder themselves, after each batch.
    void flush_logs() const;

private:
    void report_locality() const;

    Plan plan_;
    RunLogs* logs_;
    std::vector<std::unique_ptr<Backend>> gpus_;
    std::optional<cpu::Processor> processor_;
    std::optional<Decoder> decoder_;
    std::vector<BatchToken> batch_;
    std::vector<float> logits_;
};

}  // namespace moe::program
