"""The `native` runtime, which runs an encoder-decoder with this package's own decoding loop."""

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
from pytest_nash.backends.native.weights import FusedSublayer, Product, RoughProduct, RowProduct
from pytest_nash.backends.transformers import sampling
from pytest_nash.backends.transformers.runtime import (
    TransformersRuntime,
    cross_entropies,
    end_tokens,
    in_small_batches,
    max_steps,
    not_finite,
)
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.shape import SIDES, Side
from pytest_nash.hardware.transfer import upload
from pytest_nash.loading import special_tokens
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import head, stack
from pytest_nash.models.view import Head, Stack


class NativeRuntime:
    """A runtime that decodes an encoder-decoder model with the native loop.

    On a CPU it holds a packed copy of the weights, so it does not see later changes to the model.
    With `graphs`, each decoding step is replayed from a CUDA graph.
    With `rough`, a float32 model multiplies batches in bfloat16, which is exact enough for training but not scoring.
    """

    def __init__(self, model: Any, graphs: bool = False, rough: bool = False) -> None:
        self.model = model
        self._graphs = graphs
        self._rough = rough
        product = RoughProduct if rough else Product
        self._stacks = {side: stack(model, side) for side in SIDES}
        self._sublayers = {side: _fuse(self._stacks[side], product) for side in SIDES}
        self._head = head(model)
        self._project = product([self._head.linear], self._head.bias)
        # The decoder again, laid out for a batch of one row.
        self._row_sublayers = _fuse(self._stacks["decoder"], RowProduct)
        self._row_project = RowProduct([self._head.linear], self._head.bias)
        self._graphed_decoder: GraphedDecoder | None = None  # only the latest is kept, as its caches are large

    @torch.no_grad()
    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        """Return the encoder's output for each row: [length, width]."""
        if self.model.device.type != "cpu":  # a GPU gains nothing by skipping the padding
            return TransformersRuntime(self.model).encode(rows)
        with torch.autocast("cpu", torch.bfloat16, enabled=self._rough):
            return in_small_batches(lambda batch: self._run("encoder", batch).rows(), rows)

    @torch.inference_mode()
    def decode(
        self,
        memories: Sequence[Tensor],
        decoding: Decoding,
        fixed_length: bool = False,
        seeds: Sequence[int] = (),
        watch: search.Watch | None = None,
    ) -> list[list[int]]:
        """Return each row's new tokens, given the encoder's outputs.

        With `fixed_length`, no row ends early. With `seeds`, one for each row, tokens are sampled. Only a greedy search
        calls `watch`.
        """
        longest = max(len(memory) for memory in memories)
        decoder = self._decoder(len(memories), longest, decoding)
        decoder.start(memories)
        rules = self._rules(decoding, fixed_length)
        if seeds:
            rules = _with_sampling(rules, decoder, decoding.temperature, seeds)
        try:
            if decoding.num_beams > 1:
                return search.beam(decoder, rules)
            return search.greedy(decoder, rules, watch)
        except FloatingPointError:
            raise not_finite(self.model) from None

    @torch.inference_mode()
    def capture_ahead(self, rows: int, longest: int, decoding: Decoding) -> None:
        """Capture the graphs for batches of `rows` rows, so that no later call has to. Do nothing without graphs."""
        if not self._graphs:
            return
        decoder = self._decoder(rows, longest, decoding)
        if isinstance(decoder, GraphedDecoder):
            decoder.capture_all()

    @torch.no_grad()
    def logits(self, memories: Sequence[Tensor], prefixes: Sequence[Tensor]) -> Packed:
        """Return the next token's logits at every position of each prefix."""
        if self.model.device.type != "cpu":
            return TransformersRuntime(self.model).logits(memories, prefixes)
        hidden = self._run("decoder", prefixes, Packed.of(memories))
        return hidden.holding(_logits(self._head, self._project, hidden.values))

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        """Return each text's cross-entropy in nats, summed over the tokens after its first."""
        prefixes = [text[:-1] for text in texts]
        return cross_entropies(self.logits(memories, prefixes), texts)

    def _run(self, side: Side, tokens: Sequence[Tensor], memory: Packed | None = None) -> Packed:
        """Run the encoder or decoder on all tokens at once. The decoder needs `memory`, the encoder's output."""
        view = self._stacks[side]
        stream = view.embed(tokens)
        for sublayer in self._sublayers[side]:
            stream = sublayer.run(stream, memory)
        return stream.holding(view.final_norm(stream.values))

    def _decoder(self, rows: int, longest: int, decoding: Decoding) -> Decoder:
        """Return the decoder that suits a batch of `rows` inputs, of at most `longest` tokens each."""
        on_cpu = self.model.device.type == "cpu"
        is_one_sequence = rows == 1 and decoding.num_beams == 1
        if is_one_sequence and on_cpu and self.model.dtype == torch.float32:
            sublayers = self._row_sublayers
            logits = partial(_logits, self._head, self._row_project)
        else:
            sublayers = self._sublayers["decoder"]
            logits = partial(_logits, self._head, self._project)
        view = self._stacks["decoder"]
        capacity = Capacity(rows, decoding.num_beams, max_steps(self.model, decoding), longest)
        if self._rough and decoding.num_beams == 1 and on_cpu:
            return RoughDecoder(view, sublayers, logits, capacity)
        if not self._graphs:
            return Decoder(view, sublayers, logits, capacity)
        if self._graphed_decoder is None or not self._graphed_decoder.can_run(capacity):
            self._graphed_decoder = None  # free the old decoder first, so that two are never held
            padded_capacity = capacity._replace(input_length=padded_length(longest))
            self._graphed_decoder = GraphedDecoder(view, sublayers, logits, padded_capacity)
        return self._graphed_decoder

    def _rules(self, decoding: Decoding, fixed_length: bool) -> search.Rules:
        """Return the rules of a search, from the suite's decoding and the model's forced and banned tokens."""
        config = self.model.generation_config
        ends = end_tokens(self.model)
        opening = special_tokens.opening(config, decoding)
        banned = special_tokens.banned(config)
        processors = _processors(decoding, banned)
        banned_always = self._upload_tokens([sequence[0] for sequence in banned if len(sequence) == 1])
        banned_at_start = self._upload_tokens(config.begin_suppress_tokens)

        def constrain(tokens: Tensor, scores: Tensor) -> Tensor:
            """Return the scores with every token that may not come next set to minus infinity."""
            steps_done = tokens.shape[1] - 1  # without the start token
            if steps_done < len(opening.forced):
                forced_scores = torch.full_like(scores, -torch.inf)
                forced_scores[:, opening.forced[steps_done]] = 0
                return forced_scores
            new_token_count = steps_done - opening.prompt  # without Whisper's prompt
            if fixed_length or new_token_count < decoding.min_new_tokens:
                for end in ends:
                    scores[:, end] = -torch.inf
            if banned_always is not None:
                scores.index_fill_(1, banned_always, -torch.inf)
            is_first_free_step = steps_done == len(opening.forced)
            if banned_at_start is not None and is_first_free_step:
                scores.index_fill_(1, banned_at_start, -torch.inf)
            for processor in processors:
                scores = processor(tokens, scores)
            return scores

        return search.Rules(opening.start, ends, constrain, decoding.length_penalty, opening.prompt)

    def _upload_tokens(self, tokens: Sequence[int] | None) -> Tensor | None:
        """Return the tokens on the model's device, or None if there are none."""
        return upload(tokens, self.model.device) if tokens else None


def _fuse(view: Stack, product: type[Product]) -> list[FusedSublayer]:
    """Return a stack's sublayers with their matrices fused."""
    return [FusedSublayer(sublayer, product) for sublayer in view.sublayers]


def _processors(decoding: Decoding, banned: Sequence[list[int]]) -> list[Any]:
    """Return transformers' logits processors for the bans that depend on earlier tokens."""
    processors: list[Any] = []
    if decoding.no_repeat_ngram_size:
        processors.append(NoRepeatNGramLogitsProcessor(decoding.no_repeat_ngram_size))
    banned_sequences = [sequence for sequence in banned if len(sequence) > 1]
    if banned_sequences:
        processors.append(NoBadWordsLogitsProcessor(banned_sequences))
    return processors


def _with_sampling(rules: search.Rules, decoder: Decoder, temperature: float, seeds: Sequence[int]) -> search.Rules:
    """Return rules that also add each row's seeded noise to its scores, so that the best token is a sample."""

    def constrain(tokens: Tensor, scores: Tensor) -> Tensor:
        remaining_seeds = [seeds[row] for row in decoder.rows]
        steps_done = tokens.shape[1] - 1
        return sampling.perturbed(rules.constrain(tokens, scores), temperature, remaining_seeds, steps_done)

    return replace(rules, constrain=constrain)


def _logits(head: Head, project: Product, hidden: Tensor) -> Tensor:
    """Return the logits for the decoder's output. A shortlist is not a linear layer, so it bypasses `project`."""
    if isinstance(head.linear, torch.nn.Linear):
        return project(hidden * head.scale)
    return head(hidden)
