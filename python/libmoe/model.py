"""A whole model: tokens, logits, streamed text and chat."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from .answer import Answer, Text
from .errors import BadInput
from .placement import Plan, Wishes, plan_of
from .values import PathLike, path_text, whole


@dataclass(frozen=True)
class Sampling:
    """What is left at None follows the model's file, or else the usual settings. A temperature of 0 is greedy."""

    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None

    def _for_native(self, advice: Mapping[str, Any]) -> tuple[Any, ...]:
        values = {name: advice[name] if value is None else value for name, value in vars(self).items()}
        values["seed"] = whole(values["seed"], "seed", most=2**64 - 1)
        return tuple(values.values())


class Model:
    """A model, placed on this machine as the planner and `wishes` say. Other threads run while it works.

    `path` is a GGUF file, a folder or a name in Ollama's store. `hf` is instead OWNER/NAME or OWNER/NAME:QUANT on Hugging
    Face, which is downloaded once into moe-run's cache, or into `cache`.

    Ctrl-C ends a call within one batch of tokens. A sequence then holds what `length` says.
    """

    architecture: str
    vocabulary: int
    plan: Plan

    def __init__(
        self,
        path: PathLike | None = None,
        wishes: Wishes | None = None,
        *,
        hf: str | None = None,
        cache: PathLike | None = None,
    ) -> None:
        path_name, hub_name, folder = (None if name is None else path_text(name) for name in (path, hf, cache))
        self._native = _native.Model(path_name, hub_name, folder, (wishes or Wishes())._for_native())
        self.architecture, self.vocabulary, fields = self._native.info()
        self.plan = plan_of(fields)

    def answer(
        self, messages: Sequence[Mapping[str, Any]], *, sampling: Sampling | None = None, **fields: Any
    ) -> Answer:
        """Starts the assistant's next turn. The fields are those of moe-run serve, such as `tools` and `max_tokens`.

        Answers that are open at once share their batches, in one thread or in many, up to `Wishes.sequences`. Each reads
        only what is new of its prompt.
        """
        return self._start({"messages": messages, **fields}, sampling)

    def tokenize(self, text: str | bytes, *, special: bool = True, bos: bool = True) -> list[int]:
        """With `special`, the text of a control token gives that token. BOS is added only if the model expects it."""
        return self._native.tokenize(text.encode() if isinstance(text, str) else text, special, bos)

    def detokenize(self, tokens: Iterable[int]) -> str:
        return b"".join(self._native.piece(whole(token, "a token")) for token in tokens).decode(errors="replace")

    def render(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
        """The prompt for the assistant's next turn. Variables, such as `enable_thinking`, go to the chat template."""
        return self._native.chat(json.dumps(messages), json.dumps(variables)).decode(errors="replace")

    def decode(self, tokens: Iterable[int], *, sequence: int = 0, all_logits: bool = False) -> NDArray[np.float32]:
        """Adds tokens to a sequence, and returns a row of logits for the last of them, or for each."""
        # All is checked before the first batch, so that bad input changes nothing.
        ids = [whole(token, "a token", most=self.vocabulary - 1) for token in tokens]
        if (length := self.length(sequence) + len(ids)) > self.plan.context:
            raise BadInput(f"the sequence would have {length} tokens; the context holds {self.plan.context}")
        logits = np.empty((len(ids) if all_logits else min(len(ids), 1), self.vocabulary), np.float32)
        unwanted = len(ids) - len(logits)
        for first in range(0, len(ids), self.plan.batch_tokens):
            end = first + self.plan.batch_tokens
            self._native.decode(sequence, ids[first:end], logits[max(first - unwanted, 0) : max(end - unwanted, 0)])
        return logits

    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        max_tokens: int | None = None,
        sampling: Sampling | None = None,
        stop: str | Iterable[str] = (),
        sequence: int = 0,
    ) -> Iterator[str]:
        """Streams what follows a prompt, up to an end token, a stop string, `max_tokens` or the end of the context.

        It reads only what is new of the prompt.
        """
        tokens = self.tokenize(prompt) if isinstance(prompt, str) else prompt
        return self._text(tokens, max_tokens, sampling, stop, sequence, is_turn=False)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        max_tokens: int | None = None,
        sampling: Sampling | None = None,
        stop: str | Iterable[str] = (),
        sequence: int = 0,
        **variables: Any,
    ) -> Iterator[str]:
        """Streams the assistant's next turn as one text. Messages are such as {"role": "user", "content": "Hi"}."""
        tokens = self.tokenize(self.render(messages, **variables))
        return self._text(tokens, max_tokens, sampling, stop, sequence, is_turn=True)

    def length(self, sequence: int = 0) -> int:
        return self._native.length(whole(sequence, "sequence"))

    def clear(self, sequence: int = 0) -> None:
        self._native.clear(whole(sequence, "sequence"))

    def save(self, sequence: int = 0) -> bytes:
        """All that the model knows of a sequence, for `restore` here or in another process."""
        return self._native.save(whole(sequence, "sequence"))

    def restore(self, saved: bytes, sequence: int = 0) -> None:
        self._native.restore(saved, whole(sequence, "sequence"))

    def close(self) -> None:
        self._native.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(
        self, request: Mapping[str, Any], sampling: Sampling | None, sequence: int | None = None, is_turn: bool = False
    ) -> Answer:
        values = (sampling or Sampling())._for_native(self._native.sampling())
        return Answer(_native.Answer(self._native, json.dumps(request), values, sequence, is_turn))

    def _text(
        self,
        tokens: Iterable[int],
        max_tokens: int | None,
        sampling: Sampling | None,
        stop: str | Iterable[str],
        sequence: int,
        is_turn: bool,
    ) -> Iterator[str]:
        """Checks the arguments now, though the work waits for the first `next`."""
        request = {
            "prompt": [whole(token, "a token", most=self.vocabulary - 1) for token in tokens],
            "max_tokens": None if max_tokens is None else whole(max_tokens, "max_tokens"),
            "stop": stop if isinstance(stop, str) else list(stop),
        }
        answer = self._start(request, sampling, whole(sequence, "sequence"), is_turn)
        return (part.text for part in answer if isinstance(part, Text))
