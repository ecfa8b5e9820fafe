"""The loop: plan a step, run it, and give each sequence its next token."""

import itertools
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from luminal_executors.devices import Draw, SamplingModel
from luminal_executors.errors import BadInputError, OutOfMemoryError
from luminal_executors.generation.errors import GenerationError
from luminal_executors.generation.events import Delta, Ending, Score, Step
from luminal_executors.generation.grammars import Grammars
from luminal_executors.generation.limits import Limits
from luminal_executors.generation.listener import Listener, Runs
from luminal_executors.generation.logits import score
from luminal_executors.generation.planner import Chunk, Planner
from luminal_executors.generation.reply import Reply
from luminal_executors.generation.requests import Request
from luminal_executors.generation.sequences import Job, Sequence
from luminal_executors.generation.speech import Dictation
from luminal_executors.generation.vocabulary import Vocabulary
from luminal_executors.signature import Array

_Rows: TypeAlias = Array | list[int | Array]
"""Of logits. In place of one, there may be the token that the device has drawn from it."""


class Engine:
    """It owns the model's cache. One thread at a time may use it."""

    def __init__(
        self,
        model: Runs,
        limits: Limits,
        vocabulary: Vocabulary | None = None,
        encoder: Runs | None = None,
    ) -> None:
        self.limits = limits
        self._model = model
        self._listener = Listener(encoder, limits) if encoder else None
        self._sampling = model if isinstance(model, SamplingModel) else None
        self._vocabulary = vocabulary or Vocabulary()
        self._grammars = Grammars(self._vocabulary.tokenizer, limits.vocabulary)
        self._planner = Planner(limits)
        self._jobs: dict[int, Job] = {}
        self._ids = itertools.count()

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def add(self, request: Request) -> int:
        """Queue a request, and give the id that its deltas and its ending will have."""
        self.limits.check(request)
        grammar = request.grammar
        constraint = None if grammar is None else self._grammars.compile(grammar, request.end_ids)
        job = Job(next(self._ids), request)
        if request.prompt_logprobs:
            first = request.prompt[0]
            job.prompt_scores.append(Score(first, self._vocabulary.piece(first), None))
        for choice in range(request.n):
            own = Dictation(request.speech) if request.speech else constraint and constraint.copy()
            reply = Reply(request, choice, self.limits, self._vocabulary, own)
            job.unfinished.append(Sequence(job, choice, reply, list(request.prompt)))
        self._planner.waiting += job.unfinished
        self._jobs[job.id] = job
        return job.id

    def cancel(self, request: int) -> Ending:
        """End a request that has not ended, and free its pages."""
        return self._end(self._jobs[request])

    def step(self, prompt_tokens: int = 512) -> Step:
        """Run a busy engine once.

        If memory runs out, one request ends. If the model itself fails, all are dropped.
        """
        chunks = self._planner.plan(prompt_tokens)
        inputs, rows = self._inputs(chunks)
        try:
            heard_ns = self._listener.add_source(inputs, chunks[0]) if self._listener else 0
            logits, step = self._run(inputs, chunks, rows)
            step.execution_ns += heard_ns
        except OutOfMemoryError as error:
            largest = max(reversed(chunks), key=lambda chunk: chunk.end - chunk.start)
            ending = self._end(largest.sequence.job, str(error))
            self._planner.start_over()
            return Step(0, endings=[replace(ending, out_of_memory=True)])
        except BaseException as error:
            # Pages that this step was to fill have been promised to others.
            dropped, self._jobs, self._planner = self._jobs, {}, Planner(self.limits)
            if not isinstance(error, BadInputError):
                raise
            cause = f"The model's graph refused a step: {error}"
            return Step(0, endings=[job.ending(cause) for job in dropped.values()])
        for (sequence, start, end), own in zip(chunks, rows, strict=True):
            job = sequence.job
            step.work[job.id] = step.work.get(job.id, 0) + end - start
            if start < sequence.lost:
                step.redone[job.id] = step.redone.get(job.id, 0) + min(end, sequence.lost) - start
            if job.unfinished:  # Or another of its choices has just failed.
                try:
                    self._continue(sequence, logits[own], step)
                except GenerationError as error:
                    step.endings.append(self._end(job, str(error)))
        return step

    def _run(
        self, inputs: dict[str, Array], chunks: list[Chunk], rows: list[slice]
    ) -> tuple[_Rows, Step]:
        if self._sampling is None:
            run = self._model.run(inputs)
            return run.outputs["logits"], Step(run.execution_ns)
        draws: list[Draw | None] = [None] * len(inputs["wanted"])
        for (sequence, _, _), own in zip(chunks, rows, strict=True):
            if own.start < own.stop and not sequence.scoring:
                draws[own.start] = sequence.reply.draw()
        drawn = self._sampling.sample(inputs, draws)
        return drawn.rows, Step(drawn.execution_ns)

    def _inputs(self, chunks: list[Chunk]) -> tuple[dict[str, Array], list[slice]]:
        """The model's inputs, and the rows of its logits that are each chunk's."""
        ids: list[int] = []
        positions: list[int] = []
        first_pages: list[int] = []
        pages: list[int] = []
        wanted: list[int] = []
        rows = []
        for sequence, start, end in chunks:
            ids += sequence.tokens[start:end]
            positions += range(start, end)
            first_pages += [len(pages)] * (end - start)
            pages += sequence.pages[: self.limits.source_pages + -(-end // self.limits.page_tokens)]
            count = max(end - sequence.skippable, 0)
            rows.append(slice(len(wanted), len(wanted) + count))
            wanted += range(len(ids) - count, len(ids))
        inputs = {
            "input_ids": np.array(ids, np.int32),
            "positions": np.array(positions, np.int32),
            "first_pages": np.array(first_pages, np.int32),
            "pages": np.array(pages, np.int32),
            "wanted": np.array(wanted, np.int32),
        }
        return inputs, rows

    def _continue(self, sequence: Sequence, logits: _Rows, step: Step) -> None:
        job = sequence.job
        if sequence.scoring:
            self._score_prompt(job, logits)
        if sequence.computed < len(sequence.tokens):
            return
        delta = Delta(job.id, sequence.choice)
        if len(sequence.tokens) == len(job.request.prompt):
            delta.prompt_scores = job.prompt_scores
        if sequence.reply.tokens_left:
            sequence.tokens.append(sequence.reply.extend(logits[-1], delta))
            job.completion_tokens += 1
        else:
            delta.finish = "length"
        step.deltas.append(delta)
        if delta.finish:
            self._planner.remove(sequence)
            job.unfinished.remove(sequence)
            if not job.unfinished:
                step.endings.append(self._end(job))

    def _score_prompt(self, job: Job, logits: _Rows) -> None:
        request, scores = job.request, job.prompt_scores
        for row, token in zip(logits, request.prompt[len(scores) :], strict=False):
            assert not isinstance(row, int)
            scores.append(score(row, token, request.logprobs or 0, self._vocabulary))

    def _end(self, job: Job, error: str | None = None) -> Ending:
        while job.unfinished:
            self._planner.remove(job.unfinished.pop(0))
        del self._jobs[job.id]
        return job.ending(error)
