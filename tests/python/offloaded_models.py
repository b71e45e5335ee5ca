"""Models of transformers give the same logits after `libmoe.torch.offload`."""

import torch
import transformers
from harness import F32_TOLERANCE, QUANTISED_TOLERANCE, ProgramTest, main

import libmoe.torch

SIZES = {
    **{"vocab_size": 288, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "num_experts_per_tok": 2, "initializer_range": 0.1},
}


def random_model(config, **sizes):
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(config(**SIZES, **sizes), dtype=torch.float32)
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):
            torch.nn.init.normal_(parameter)
    return model.eval()


def qwen(**sizes):
    return random_model(transformers.Qwen3MoeConfig, num_experts=8, moe_intermediate_size=96, **sizes)


class Offloaded(ProgramTest):
    @torch.no_grad()
    def check(self, model, ids, tolerance, label):
        expected = model(ids).logits.flatten(0, 1).tolist()
        engine = libmoe.torch.offload(model)
        self.assert_close(model(ids).logits.flatten(0, 1).tolist(), expected, tolerance, label)
        self.assertEqual(engine.statistics.tokens, model.config.num_hidden_layers * ids.numel())
        self.assertEqual([name for name, weights in model.named_parameters() if weights.ndim == 3], [])


class Random(Offloaded):
    ids = torch.randint(288, (2, 75), generator=torch.Generator().manual_seed(1))

    def test_logits(self):
        self.check(qwen(), self.ids, F32_TOLERANCE, "Qwen3 MoE")
        self.check(qwen(hidden_act="gelu_pytorch_tanh"), self.ids, F32_TOLERANCE, "with GELU")
        self.check(qwen().bfloat16(), self.ids, QUANTISED_TOLERANCE, "in bfloat16")
        self.check(random_model(transformers.MixtralConfig), self.ids, F32_TOLERANCE, "Mixtral")
        self.check(random_model(transformers.GptOssConfig, num_local_experts=8), self.ids, F32_TOLERANCE, "gpt-oss")

    def test_generation(self):
        model = qwen()
        expected = model.generate(self.ids[:1, :5], max_new_tokens=20, do_sample=False)
        libmoe.torch.offload(model)
        self.assertEqual(
            model.generate(self.ids[:1, :5], max_new_tokens=20, do_sample=False).tolist(), expected.tolist()
        )

    def test_refusals_change_nothing(self):
        dense = random_model(transformers.Qwen3Config)
        for words, model in ("activation", qwen(hidden_act="relu")), ("float64", qwen().double()), ("no routed", dense):
            names = list(model.state_dict())
            self.assertRaisesRegex(libmoe.BadInput, words, libmoe.torch.offload, model)
            self.assertEqual(list(model.state_dict()), names)

    def test_training_is_refused(self):
        model = qwen()
        libmoe.torch.offload(model)
        self.assertRaisesRegex(libmoe.BadInput, "trained", model.train(), self.ids)


class Real(Offloaded):
    def test_granite(self):
        repository = "ibm-granite/granite-3.1-1b-a400m-instruct"
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
            model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
        except OSError as error:
            self.skipTest(f"{repository} cannot be downloaded: {error}")
        text = "A river begins as rain on high ground. The water gathers in rills, and the rills join into streams."
        self.check(model, tokenizer(text, return_tensors="pt").input_ids, F32_TOLERANCE, repository)


if __name__ == "__main__":
    main()
