"""A whole model: tokens, logits, streamed text and chat."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from .errors import BadInput, OutOfTurn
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

    def _sampler(self, advice: Mapping[str, Any]) -> _native.Sampler:
        values = {name: advice[name] if value is None else value for name, value in vars(self).items()}
        values["seed"] = whole(values["seed"], "seed", most=2**64 - 1)
        return _native.Sampler(*values.values())


class Model:
    """A GGUF model, placed on this machine as the planner and `wishes` say. Other threads run while it works.

    Ctrl-C ends a call within one batch of tokens. A sequence then holds what `length` says.
    """

    architecture: str
    vocabulary: int
    plan: Plan

    def __init__(self, path: PathLike, wishes: Wishes | None = None) -> None:
        self._native = _native.Model(path_text(path), (wishes or Wishes())._for_native())
        self.architecture, self.vocabulary, fields = self._native.info()
        self.plan = plan_of(fields)
        self._read: dict[int, list[int]] = {}  # by sequence, while `generate` was the last to change it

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
        ids = self._checked(tokens, self.length(sequence))
        self._read.pop(sequence, None)
        return self._feed(ids, sequence, all_logits)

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

        If the prompt continues what the last call read and wrote, only the rest is read.
        """
        tokens = self.tokenize(prompt) if isinstance(prompt, str) else prompt
        return self._answer(tokens, max_tokens, sampling, stop, sequence, is_chat=False)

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
        """Streams the assistant's next turn. Messages are such as {"role": "user", "content": "Hi"}."""
        tokens = self.tokenize(self.render(messages, **variables))
        return self._answer(tokens, max_tokens, sampling, stop, sequence, is_chat=True)

    def length(self, sequence: int = 0) -> int:
        return self._native.length(whole(sequence, "sequence"))

    def clear(self, sequence: int = 0) -> None:
        self._native.clear(whole(sequence, "sequence"))
        self._read.pop(sequence, None)

    def save(self, sequence: int = 0) -> bytes:
        """All that the model knows of a sequence, for `restore` here or in another process."""
        return self._native.save(whole(sequence, "sequence"))

    def restore(self, saved: bytes, sequence: int = 0) -> None:
        self._native.restore(saved, whole(sequence, "sequence"))
        self._read.pop(sequence, None)

    def close(self) -> None:
        self._native.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _checked(self, tokens: Iterable[int], length: int) -> list[int]:
        """Before the first batch, so that bad input changes nothing."""
        ids = [whole(token, "a token", most=self.vocabulary - 1) for token in tokens]
        if length + len(ids) > self.plan.context:
            raise BadInput(f"the sequence would have {length + len(ids)} tokens; the context holds {self.plan.context}")
        return ids

    def _feed(self, ids: list[int], sequence: int, all_logits: bool = False) -> NDArray[np.float32]:
        logits = np.empty((len(ids) if all_logits else min(len(ids), 1), self.vocabulary), np.float32)
        unwanted = len(ids) - len(logits)
        for first in range(0, len(ids), self.plan.batch_tokens):
            end = first + self.plan.batch_tokens
            self._native.decode(sequence, ids[first:end], logits[max(first - unwanted, 0) : max(end - unwanted, 0)])
        return logits

    def _answer(
        self,
        tokens: Iterable[int],
        max_tokens: int | None,
        sampling: Sampling | None,
        stop: str | Iterable[str],
        sequence: int,
        is_chat: bool,
    ) -> Iterator[str]:
        """Checks the arguments now, though the work waits for the first `next`."""
        prompt = self._checked(tokens, 0)
        if not prompt:
            raise BadInput("the prompt is empty")
        whole(sequence, "sequence", most=self.plan.sequences - 1)
        room = self.plan.context - len(prompt) + 1
        count = room if max_tokens is None else min(room, whole(max_tokens, "max_tokens"))
        sampler = (sampling or Sampling())._sampler(self._native.sampling())
        reply = _native.Reply(self._native, [stop] if isinstance(stop, str) else list(stop), is_chat)
        return self._stream(prompt, count, sampler, reply, sequence)

    def _stream(
        self, prompt: list[int], count: int, sampler: _native.Sampler, reply: _native.Reply, sequence: int
    ) -> Iterator[str]:
        read = list(self._read.get(sequence, ()))
        if len(read) != self.length(sequence) or len(read) >= len(prompt) or read != prompt[: len(read)]:
            self.clear(sequence)
            read = []
        self._read[sequence] = read
        sampler.accept(prompt)
        fresh = prompt[len(read) :]
        for _ in range(count):
            if self._read.get(sequence) is not read:
                raise OutOfTurn(f"sequence {sequence} was changed while its answer was being streamed")
            logits = self._feed(fresh, sequence)
            read += fresh
            fresh = [sampler.sample(logits)]
            sampler.accept(fresh)
            if text := reply.push(fresh[0]):
                yield text
            if reply.has_ended():
                break
        if text := reply.flush():
            yield text
