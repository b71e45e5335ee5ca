"""The prefix cache, with every kind of state: windows, pooled rows, n-grams and recurrences."""

import random

from harness import main
from server import ServerTest
from tiny_model import LARGE_FAMILIES, model_of

# Far above what the size of a batch changes, and far below what a wrong state does.
MOST_DIFFERENCE = 0.01


class Reuse(ServerTest):
    def ask(self, server, prompt, **options):
        result = server.answer("/v1/completions", prompt=prompt, max_tokens=3, temperature=0, logprobs=5, **options)
        rows = result["choices"][0]["logprobs"]["top_logprobs"]
        return result["usage"]["prompt_tokens_details"]["cached_tokens"], [sorted(row.values()) for row in rows]

    def test_follow_ups_edits_and_forks_give_the_logits_of_a_plain_run(self):
        numbers = random.Random(1)
        opener = 282  # <|im_start|>, which opens each turn

        def turn(length):
            return [opener, *numbers.choices(range(280), k=length)]

        first = [*turn(150), *turn(81), opener]
        follow_up = [*first, *turn(70)[1:], *turn(90), opener]
        prompts = (
            first,
            follow_up,
            [*follow_up[:-91], *turn(33)[1:], opener],
            [*first, *turn(9)],
            [*follow_up, *turn(5)],
        )
        for kind in *LARGE_FAMILIES, "gpt-oss":
            with self.subTest(kind):
                server = self.serve("-c", 512, "-np", 2, model=model_of(kind))
                cached = [self.ask(server, prompt) for prompt in prompts]
                for number, (prompt, (kept, actual)) in enumerate(zip(prompts, cached)):
                    none, expected = self.ask(server, prompt, cache_prompt=False)
                    self.assertEqual((none, kept >= 150), (0, number > 0), f"prompt {number} kept {kept}")
                    for ours, plain in zip(sum(actual, []), sum(expected, [])):
                        self.assertAlmostEqual(ours, plain, delta=MOST_DIFFERENCE, msg=f"prompt {number}")


if __name__ == "__main__":
    main()
