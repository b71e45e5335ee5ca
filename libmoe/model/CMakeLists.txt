moe_library(moe_model
    SOURCES
        all_reduce.cpp decoder.cpp description.cpp embedder.cpp fingerprint.cpp footprint.cpp
        forecast.cpp layer.cpp loader.cpp network.cpp network_setup.cpp shapes.cpp shards.cpp stage.cpp
        architectures/blocks.cpp architectures/deepseek2.cpp architectures/deepseek4.cpp architectures/gemma4.cpp
        architectures/glm4.cpp architectures/glm5_next.cpp architectures/gpt_oss.cpp architectures/granite.cpp
        architectures/latent.cpp architectures/llama.cpp architectures/minimax.cpp architectures/qwen.cpp
        architectures/qwen35.cpp architectures/qwen4exp.cpp architectures/reader.cpp architectures/rope.cpp
        architectures/step35.cpp
        blocks/attention_mixer.cpp blocks/compressed_mixer.cpp blocks/connections.cpp blocks/delta_mixer.cpp
        blocks/feed_forward.cpp blocks/feedback_mixer.cpp blocks/latent_mixer.cpp blocks/ngram_mixer.cpp
        blocks/row_mixer.cpp blocks/row_state.cpp
        drafts/draft_network.cpp drafts/drafter.cpp drafts/speculator.cpp drafts/step_costs.cpp
    PUBLIC moe_gguf moe_experts moe_placement)
