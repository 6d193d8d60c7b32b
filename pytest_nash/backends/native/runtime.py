"""A model as the native loop runs it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import NoBadWordsLogitsProcessor, NoRepeatNGramLogitsProcessor

from pytest_nash.backends.native import search
from pytest_nash.backends.native.decoder import Capacity, Decoder
from pytest_nash.backends.native.graphs import GraphedDecoder, padded_length
from pytest_nash.backends.native.rough import RoughDecoder
from pytest_nash.backends.native.weights import Fused, Product, RoughProduct, RowProduct
from pytest_nash.backends.transformers import runtime as transformers_runtime
from pytest_nash.backends.transformers import sampling
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.shape import SIDES, Side
from pytest_nash.hardware.transfer import upload
from pytest_nash.loading import special_tokens
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import head, stack
from pytest_nash.models.view import Head


class NativeRuntime:
    """On a CPU it holds a packed copy of the weights, so it does not see later changes to the model.

    With `rough`, a float32 model's products over several rows are in bfloat16: good for training, but not for scoring.
    """

    def __init__(self, model: Any, graphs: bool = False, rough: bool = False) -> None:
        product = RoughProduct if rough else Product
        self.model, self._graphs, self._rough = model, graphs, rough
        self._stacks = {side: stack(model, side) for side in SIDES}
        self._sublayers = {side: [Fused(sub, product) for sub in self._stacks[side].sublayers] for side in SIDES}
        self._head = head(model)
        self._project = product([self._head.linear], self._head.bias)
        self._row_sublayers = [Fused(sublayer, RowProduct) for sublayer in self._stacks["decoder"].sublayers]
        self._row_project = RowProduct([self._head.linear], self._head.bias)
        self._graphed: GraphedDecoder | None = None  # the latest alone, as its caches are large

    @torch.no_grad()
    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        if self.model.device.type != "cpu":  # a GPU gains nothing by skipping the padding
            return transformers_runtime.TransformersRuntime(self.model).encode(rows)
        with torch.autocast("cpu", torch.bfloat16, enabled=self._rough):
            return transformers_runtime.in_small_batches(lambda some: self._run("encoder", some).rows(), rows)

    @torch.inference_mode()
    def decode(
        self,
        memories: Sequence[Tensor],
        decoding: Decoding,
        fixed_length: bool = False,
        seeds: Sequence[int] = (),
        watch: search.Watch | None = None,
    ) -> list[list[int]]:
        """Only a greedy search can be watched."""
        decoder = self._decoder(len(memories), max(map(len, memories)), decoding)
        decoder.start(memories)
        rules = self._rules(decoding, fixed_length)
        if seeds:
            rules = _sampled(rules, decoder, decoding.temperature, seeds)
        try:
            return search.beam(decoder, rules) if decoding.num_beams > 1 else search.greedy(decoder, rules, watch)
        except FloatingPointError:
            raise transformers_runtime.not_finite(self.model) from None

    @torch.inference_mode()
    def capture_ahead(self, rows: int, longest: int, decoding: Decoding) -> None:
        """Any graphs for batches of so many rows, so that no later call has to capture one."""
        if self._graphs and isinstance(decoder := self._decoder(rows, longest, decoding), GraphedDecoder):
            decoder.capture_all()

    @torch.no_grad()
    def logits(self, memories: Sequence[Tensor], prefixes: Sequence[Tensor]) -> Packed:
        if self.model.device.type != "cpu":
            return transformers_runtime.TransformersRuntime(self.model).logits(memories, prefixes)
        hidden = self._run("decoder", prefixes, Packed.of(memories))
        return hidden.holding(_logits(self._head, self._project, hidden.values))

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        return transformers_runtime.cross_entropies(self.logits(memories, [text[:-1] for text in texts]), texts)

    def _run(self, side: Side, tokens: Sequence[Tensor], memory: Packed | None = None) -> Packed:
        stream = self._stacks[side].embed(tokens)
        for sublayer in self._sublayers[side]:
            stream = sublayer.run(stream, memory)
        return stream.holding(self._stacks[side].final_norm(stream.values))

    def _decoder(self, rows: int, longest: int, decoding: Decoding) -> Decoder:
        sublayers, project = self._sublayers["decoder"], self._project
        if rows == decoding.num_beams == 1 and self.model.device.type == "cpu" and self.model.dtype == torch.float32:
            sublayers, project = self._row_sublayers, self._row_project
        parts = self._stacks["decoder"], sublayers, partial(_logits, self._head, project)
        capacity = Capacity(rows, decoding.num_beams, transformers_runtime.max_steps(self.model, decoding), longest)
        if self._rough and decoding.num_beams == 1 and self.model.device.type == "cpu":
            return RoughDecoder(*parts, capacity)
        if not self._graphs:
            return Decoder(*parts, capacity)
        if self._graphed is None or not self._graphed.serves(capacity):
            self._graphed = None  # first, so that two are never held
            self._graphed = GraphedDecoder(*parts, capacity._replace(input_length=padded_length(longest)))
        return self._graphed

    def _rules(self, decoding: Decoding, fixed_length: bool) -> search.Rules:
        config, ends = self.model.generation_config, transformers_runtime.end_tokens(self.model)
        opening, banned = special_tokens.opening(config, decoding), special_tokens.banned(config)
        size, runs = decoding.no_repeat_ngram_size, [run for run in banned if len(run) > 1]
        processors: list[Any] = [NoRepeatNGramLogitsProcessor(size)] if size else []
        processors += [NoBadWordsLogitsProcessor(runs)] if runs else []
        never, not_first = (
            upload(tokens, self.model.device) if tokens else None
            for tokens in ([run[0] for run in banned if len(run) == 1], config.begin_suppress_tokens)
        )

        def constrain(tokens: Tensor, scores: Tensor) -> Tensor:
            if (written := tokens.shape[1] - 1) < len(opening.forced):
                forced = torch.full_like(scores, -torch.inf)
                forced[:, opening.forced[written]] = 0
                return forced
            for end in ends if fixed_length or written - opening.prompt < decoding.min_new_tokens else ():
                scores[:, end] = -torch.inf
            for ruled_out in (never, not_first if written == len(opening.forced) else None):
                if ruled_out is not None:
                    scores.index_fill_(1, ruled_out, -torch.inf)
            for processor in processors:
                scores = processor(tokens, scores)
            return scores

        return search.Rules(opening.start, ends, constrain, decoding.length_penalty, opening.prompt)


def _sampled(rules: search.Rules, decoder: Decoder, temperature: float, seeds: Sequence[int]) -> search.Rules:
    def constrain(tokens: Tensor, scores: Tensor) -> Tensor:
        left = [seeds[row] for row in decoder.rows]
        return sampling.perturbed(rules.constrain(tokens, scores), temperature, left, tokens.shape[1] - 1)

    return replace(rules, constrain=constrain)


def _logits(head: Head, project: Product, hidden: Tensor) -> Tensor:
    return project(hidden * head.scale) if isinstance(head.linear, torch.nn.Linear) else head(hidden)
