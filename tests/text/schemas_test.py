"""Structured output against others' work: the JSON Schema Test Suite, the jsonschema package and llguidance."""

import collections
import itertools
import json
import os
import random
import re
from pathlib import Path

import jsonschema
import llguidance
from harness import BUILD, ProgramTest, main
from tiny_model import Signed, vocabulary_keys, write_gguf

SUITE = Path(os.environ.get("MOE_SCHEMA_SUITE") or "absent")
FRAGMENTS = (*'"""{}[]::,,  \n\\-.e0123456789abcxyz_', "true", "null", "é", "日本", "\\u", "\\n", "name", "id")
NAMES = ("a", "ab", "name", "id", "é", 'q"', "x y")
PATTERNS = ("^[a-c]{2,4}$", "^(ab|é+)$", "x[0-9]", "^[^a]*$", r"^\d+(\.\d\d)?$", "^a.c", "^(a|bc)*z$", "[日-本]$")
FORMATS = ("date", "uuid", "ipv4", "email")
CONSTANTS = (None, True, 0, -3, 1.5, "", "ab", "é\n", [1, "a"], {"a": None})


def random_schema(chance, depth=2, common=False):
    """With `common`, only what both we and llguidance read in just one way."""

    def some(**keywords):
        return {key: value for key, value in keywords.items() if chance.random() < 0.5}

    def inner():
        return random_schema(chance, depth - 1, common)

    kind = chance.choice(("string", "integer", "number", "enum", "flag") + ("object", "object", "array", "any") * depth)
    if kind == "string":
        rule = {"pattern": chance.choice(PATTERNS[:2] if common else PATTERNS)}
        rule = rule if common or chance.random() < 0.7 else {"format": chance.choice(FORMATS)}
        lengths = some(minLength=chance.randrange(3), maxLength=chance.randrange(3, 40))
        return {"type": kind, **lengths, **(rule if chance.random() < 0.4 else {})}
    if kind in ("integer", "number"):
        low, high = sorted(chance.sample((-120, -7, -1, 0, 1, 9, 10, 255, 1000) + (-0.25, 0.1, 2.75) * (not common), 2))
        bounds = some(
            **{
                chance.choice(("minimum", "exclusiveMinimum")): low,
                chance.choice(("maximum", "exclusiveMaximum")): high,
            }
        )
        return {"type": kind, **({} if common and kind == "number" else bounds)}
    if kind == "enum":
        return {"enum": chance.sample(CONSTANTS, 3)}
    if kind == "flag":
        return {"type": ["boolean", "null"]}
    if kind == "array":
        counts = some(minItems=chance.randrange(3), maxItems=chance.randrange(2, 5))
        return {"type": kind, "items": inner(), **counts, **some(prefixItems=[inner(), inner()])}
    if kind == "any":
        return {"anyOf" if common else chance.choice(("anyOf", "anyOf", "oneOf", "allOf")): [inner(), inner()]}
    names = chance.sample(NAMES, chance.randrange(4))
    others = chance.choice((False, False, inner()))
    return {
        "type": kind,
        "properties": {name: inner() for name in names},
        "required": [name for name in names if chance.random() < 0.5],
        **({"additionalProperties": others} if common else some(additionalProperties=others)),
    }


class Vocabulary:
    """The bytes, and seeded runs of fragments that cross the ends of strings, numbers and characters."""

    def __init__(self, path):
        chance = random.Random(1)
        runs = {"".join(chance.choices(FRAGMENTS, k=chance.randrange(2, 5))).encode() for _ in range(1200)}
        runs |= {run[:-1] for run in runs if run[-1] > 127} | {b"a" * length for length in (5, 9, 13, 17, 33, 50)}
        self.tokens = [bytes([byte]) for byte in range(256)] + sorted(run for run in runs if len(run) > 1)
        keys = vocabulary_keys()
        letters = keys["tokenizer.ggml.tokens"]
        spellings = ["".join(letters[byte] for byte in token) for token in self.tokens]
        self.eos_token_id, self.bos_token_id = len(self.tokens), None
        self.special_token_ids = [self.eos_token_id]
        self.tokens.append(b"<|im_end|>")
        keys["tokenizer.ggml.tokens"] = [*spellings, "<|im_end|>"]
        keys["tokenizer.ggml.token_type"] = [Signed(1)] * len(spellings) + [Signed(3)]
        keys["tokenizer.ggml.merges"] = ["a b"] if "ab" in spellings else []
        keys["tokenizer.ggml.eos_token_id"] = self.eos_token_id
        self.path = write_gguf(path, keys, {})

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


class Schemas(ProgramTest):
    def setUp(self):
        super().setUp()
        self.vocabulary = Vocabulary(self.folder / "vocabulary.gguf")

    def follow(self, requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        output = self.succeed(self.vocabulary.path, program=BUILD / "tests/text/follow_schema", stdin=lines).stdout
        results = [json.loads(line) for line in output.split("\n")[:-1]]
        self.assertEqual([result["failure"] for result in results if "failure" in result], [])
        return results

    def assert_valid(self, schema, answers, validator=jsonschema.Draft202012Validator):
        checker = jsonschema.FormatChecker(FORMATS)
        for answer in answers:
            errors = [
                error.message for error in validator(schema, format_checker=checker).iter_errors(json.loads(answer))
            ]
            self.assertEqual(errors, [], f"{answer} for {json.dumps(schema)}")

    def test_the_json_schema_test_suite(self):
        if not SUITE.is_dir():
            self.skipTest("MOE_SCHEMA_SUITE names no folder")
        groups = [
            group | {"file": path.stem}
            for path in sorted((SUITE / "draft2020-12").glob("*.json"))
            for group in json.loads(path.read_text())
            if "localhost:1234" not in json.dumps(group["schema"])  # The validator would fetch those.
        ]
        requests = [
            {"schema": group["schema"], "answers": 20, "texts": [json.dumps(test["data"]) for test in group["tests"]]}
            for group in groups
        ]
        counts = collections.Counter()
        for group, result in zip(groups, self.follow(requests)):
            with self.subTest(f"{group['file']}: {group['description']}"):
                counts["refused" if "refusal" in result else "followed"] += 1
                if "refusal" in result:
                    self.assertRegex(result["refusal"], "not supported|some value meets")
                    if "some value meets" in result["refusal"]:
                        self.assertFalse(any(test["valid"] for test in group["tests"]))
                    continue
                self.assert_valid(group["schema"], result["answers"])
                counts["answers"] += len(result["answers"])
                for test, is_accepted in zip(group["tests"], result["accepts"]):
                    self.assertLessEqual(is_accepted, test["valid"], test)
                    counts["invalid" if not test["valid"] else "allowed" if is_accepted else "spelt otherwise"] += 1
        print(dict(counts))
        self.assertGreater(counts["followed"], 130)
        self.assertGreater(counts["allowed"], 5 * counts["spelt otherwise"])

    def test_every_answer_to_a_random_schema_is_valid(self):
        schemas = [random_schema(random.Random(seed)) for seed in range(600)]
        tree = {"properties": {"id": {"type": "integer"}, "more": {"type": "array", "items": {"$ref": "#"}}}}
        schemas.append({"type": "object", **tree})
        results = self.follow({"schema": schema, "answers": 8, "seed": seed} for seed, schema in enumerate(schemas))
        for schema, result in zip(schemas, results):
            self.assertRegex(result.get("refusal", "oneOf is not"), "oneOf is not|some value meets")
            self.assert_valid(schema, result.get("answers", ()))
        count = sum(len(result.get("answers", ())) for result in results)
        print(f"{count} answers")
        self.assertGreater(count, 3500)

    def test_masks_agree_with_llguidance(self):
        """The walks and the comparison leave out what docs/structured-output.md gives as the differences."""
        pieces = self.vocabulary.tokens
        tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(self.vocabulary), slices=[])
        options = {"whitespace_flexible": False}

        def is_comparable(text):
            outside = re.sub(rb'"(\\.|[^"\\])*("|\\?$)', b'""', text, flags=re.DOTALL)
            return not re.search(rb"\s|[eE][+-]?\d{3}|-0|\d{64}", outside) and not re.search(rb"\\u|\\/|\x7f", text)

        walks = []
        for seed in range(150):
            chance = random.Random(seed)
            schema = random_schema(chance, common=True)
            grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema), overrides=options)
            matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
            tokens, masks, text = [], [], b""
            while len(tokens) < 30 and not matcher.is_error() and not matcher.is_stopped():
                mask = {token for token, bias in enumerate(matcher.compute_logit_bias()) if bias}
                if len(mask) == 1:  # Where the next bytes are forced, its mask has only the tokenizer's own choice.
                    mask |= {token for token in range(len(pieces) - 1) if matcher.validate_tokens([token])}
                choices = [
                    each for each in sorted(mask) if each < len(pieces) - 1 and is_comparable(text + pieces[each])
                ]
                if not choices or matcher.is_error():
                    break
                closing = [each for each in choices if b'"' in pieces[each]]
                tokens.append(chance.choice(closing if closing and chance.random() < 0.3 else choices))
                masks.append((text, mask))
                text += pieces[tokens[-1]]
                matcher.consume_token(tokens[-1])
            walks.append((schema, tokens, masks))
        compared = 0
        results = self.follow({"schema": schema, "tokens": tokens} for schema, tokens, _ in walks)
        for (schema, tokens, masks), result in zip(walks, results):
            self.assertEqual("refusal" in result, not tokens, (schema, result.get("refusal")))
            for (text, theirs), ours in itertools.zip_longest(masks, result.get("masks", ())):
                differing = [each for each in theirs ^ set(ours) if is_comparable(text + pieces[each])]
                found = [(pieces[each], "ours" if each in ours else "theirs") for each in differing]
                self.assertEqual(found[:5], [], f"after {text} for {json.dumps(schema)}")
                compared += 1
        print(f"{compared} masks of {len(pieces)} tokens")
        self.assertGreater(compared, 1000)


if __name__ == "__main__":
    main()
