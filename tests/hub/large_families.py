"""Small models of the largest families, with their settings as the publishers' config.json files have them.

Windows and indexers are so short that 150 tokens go far past them. An indexer has many heads, because with few of them
many rows score exactly zero, and each engine breaks such ties in its own way.
"""

VOCABULARY = 288
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "moe_intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
YARN = {"type": "yarn", "factor": 8, "original_max_position_embeddings": 64, "beta_fast": 32, "beta_slow": 1}

QWEN4 = {
    **COMMON,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "output_gate_type": "sigmoid",
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 5000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
    },
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "shared_expert_intermediate_size": 32,
    "hc_count": 4,
    "hc_lowrank": 32,
    "indexer_n_heads": 16,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 48,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "ple_embed_dim": 64,
    "ple_conv_kernel_size": 4,
    "ngram_size": 3,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 200,
    "split_ngram_parts": 4,
    "eos_token_id": 156,
}

GEMMA = {
    **COMMON,
    "num_key_value_heads": 2,
    "num_global_key_value_heads": 1,
    "head_dim": 32,
    "global_head_dim": 288,
    "attention_k_eq_v": True,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 24,
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 5000.0},
    },
}
GEMMA_EXPERTS = {**GEMMA, "enable_moe_block": True, "num_experts": 6, "top_k_experts": 2}

LATENT = {
    **COMMON,
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 48,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "scoring_func": "sigmoid",
    "rope_theta": 5000.0,
    "num_nextn_predict_layers": 0,
}
DEEPSEEK3 = {**LATENT, "n_group": 4, "topk_group": 2, "rope_scaling": {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0}}
INDEXER = {"index_n_heads": 16, "index_head_dim": 64, "index_topk": 48}
GLM5 = {**LATENT, **INDEXER, "indexer_types": ["full", "full", "shared", "shared"]}

STEP = {
    **COMMON,
    "num_attention_groups": 2,
    "head_dim": 32,
    "attention_other_setting": {"num_attention_heads": 6, "num_attention_groups": 2},
    "layer_types": ["full_attention", "sliding_attention"] * 2,
    "sliding_window": 24,
    "rope_theta": [5000.0, 100.0] * 2,
    "partial_rotary_factors": [0.5, 1.0] * 2,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 2.0,
        "original_max_position_embeddings": 64,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
    },
    "yarn_only_types": ["full_attention"],
    "moe_layers_enum": "1,2,3",
    "moe_num_experts": 6,
    "moe_top_k": 2,
    "share_expert_dim": 32,
    "moe_router_scaling_factor": 1.5,
    "norm_expert_weight": True,
    "swiglu_limits": [0, 0, 0.5, 0.7],
    "swiglu_limits_shared": [0, 0, 0, 0.6],
}

STREAMS = {"hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6, "swiglu_limit": 1.0}
DEEPSEEK4 = {
    **{key: value for key, value in COMMON.items() if key != "intermediate_size"},
    **STREAMS,
    **INDEXER,
    "index_topk": 12,
    "num_key_value_heads": 1,
    "head_dim": 128,  # llama.cpp fails where it is that of the indexer.
    "qk_rope_head_dim": 16,
    "q_lora_rank": 96,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 24,
    "compress_ratios": [0, 4, 128, 4],
    "rope_theta": 100.0,
    "compress_rope_theta": 5000.0,
    "rope_scaling": YARN,
    "num_hash_layers": 2,
    "n_routed_experts": 12,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "scoring_func": "sqrtsoftplus",
    "num_nextn_predict_layers": 0,
}
GLM_FLASH = {
    **{key: value for key, value in LATENT.items() if key != "rope_theta"},
    **STREAMS,
    **INDEXER,
    "index_kpool": 4,
    "qk_rope_head_dim": 0,
    "mla_use_nope": True,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
    "indexer_types": ["full"] * 4,
    "linear_attn_config": {"num_heads": 4, "head_dim": 32, "short_conv_kernel_size": 4, "gate_lower_bound": -5.0},
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
STEP_VISION = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "image_size": 56}

# The class, and its settings.
FAMILIES = {
    "qwen4exp": ("Qwen4ExpForCausalLM", QWEN4),
    "gemma4": ("Gemma4ForCausalLM", GEMMA),
    "gemma4-moe": ("Gemma4ForConditionalGeneration", {"text_config": GEMMA_EXPERTS, "tie_word_embeddings": True}),
    "deepseek3": ("DeepseekV3ForCausalLM", DEEPSEEK3),
    "glm4-lite": ("Glm4MoeLiteForCausalLM", LATENT),
    "deepseek32": ("DeepseekV32ForCausalLM", {**DEEPSEEK3, **INDEXER}),
    "glm5": ("GlmMoeDsaForCausalLM", GLM5),
    "step35": ("Step3p7ForConditionalGeneration", {"text_config": STEP, "vision_config": STEP_VISION}),
    "deepseek4": ("DeepseekV4ForCausalLM", DEEPSEEK4),
    "glm5-next": ("Glm5NextForConditionalGeneration", {"text_config": GLM_FLASH, "vision_config": VISION}),
}
