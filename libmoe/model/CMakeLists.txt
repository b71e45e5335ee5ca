moe_library(moe_model
    SOURCES gguf.cpp gguf_header.cpp input_file.cpp
        description.cpp architectures/reader.cpp architectures/blocks.cpp
        architectures/glm4.cpp architectures/gpt_oss.cpp architectures/granite.cpp architectures/llama.cpp
        architectures/minimax.cpp architectures/qwen.cpp architectures/qwen35.cpp
        attention_mixer.cpp delta_mixer.cpp layer.cpp footprint.cpp loader.cpp network.cpp network_setup.cpp
        decoder.cpp forecast.cpp rates.cpp shapes.cpp
    PUBLIC moe_selftest moe_placement)
