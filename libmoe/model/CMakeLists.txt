moe_library(moe_model
    SOURCES
        all_reduce.cpp decoder.cpp description.cpp fingerprint.cpp footprint.cpp forecast.cpp layer.cpp loader.cpp network.cpp
        network_setup.cpp shapes.cpp shards.cpp stage.cpp
        architectures/blocks.cpp architectures/glm4.cpp architectures/gpt_oss.cpp architectures/granite.cpp
        architectures/llama.cpp architectures/minimax.cpp architectures/qwen.cpp architectures/qwen35.cpp
        architectures/reader.cpp
        blocks/attention_mixer.cpp blocks/delta_mixer.cpp blocks/feed_forward.cpp
    PUBLIC moe_gguf moe_experts moe_placement)
