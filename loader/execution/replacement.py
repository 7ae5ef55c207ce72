"""The rows of one batch: the planned samples that pass, and stand-ins for the rest."""

from collections.abc import Callable, Hashable, Sequence
from itertools import cycle, islice

from runflat import seeds
from runflat.errors import BatchError, SparesNeeded
from runflat.execution.sample_runner import MAX_DRAWS, Outcome, Row, SampleRunner
from runflat.execution.task import Result
from runflat.failures.failure import Failure, identity
from runflat.seeds import derive


class RowCollector:
    """Remembers each sample's outcome, so that gathering again costs only what has changed."""

    def __init__(self, samples: SampleRunner) -> None:
        self._samples = samples
        self._task = samples.task
        self._outcomes: dict[int, Outcome] = {}  # by seed
        self.fit: Callable[[Row, Row], bool] | None = None  # if set, a stand-in must pass this with a batch-mate

    def gather(self) -> tuple[list[Row], Result]:
        """The rows, and the account of those that are missing."""
        task, result = (
            self._task,
            Result(seconds=self._samples.seconds, unread=self._task.unread, dropped=self._task.dropped),
        )
        self._samples.result = result  # for the batch steps to add to
        if not self._outcomes and not task.barred:
            planned = self._samples.run_planned()
            self._outcomes = dict(enumerate(planned, task.seed))
            rows = [row for row in planned if type(row) is Row]
            if rows and len(rows) == len(planned):
                result.indices, result.stand_ins = list(task.references), [False] * len(rows)
                return rows, self._counted(rows, result)
        places: list[Outcome] = []
        unfit = set(task.barred)
        for seed, reference in enumerate(task.references, task.seed):
            if task.barred and identity(reference) in task.barred:
                result.barred.append(identity(reference))
                outcome = None
            elif type(outcome := self._outcome(reference, seed)) is not Row:
                unfit.add(identity(reference))
                if isinstance(outcome, Failure):
                    result.failures.append(outcome)
                else:
                    result.filtered += 1
            places.append(outcome)

        rows = []
        mates = [outcome for outcome in places if type(outcome) is Row]
        filling = self._samples.pipeline.fill_gaps
        for seed, outcome in enumerate(places, task.seed):
            if filling and type(outcome) is not Row:
                outcome = self._for_gap(seed, unfit, result, mates)
                filling = outcome is not None
                mates += [outcome] if outcome else []
            if type(outcome) is Row:
                rows.append(outcome)
                result.indices.append(outcome.reference)
                result.stand_ins.append(outcome.seed != seed)
        if not rows and self._samples.pipeline.equal_steps:
            rows.append(self._filler(unfit, result))
        if self._samples.pipeline.fill_gaps:  # where good samples are too rare to draw, the batch is still to be full
            for row in islice(cycle(list(rows)), max(len(places) - len(rows), 0)):
                rows.append(row)
                result.indices.append(row.reference)
                result.stand_ins.append(True)
        return rows, self._counted(rows, result)

    def _counted(self, rows: list[Row], result: Result) -> Result:
        if self._samples.pipeline.steps:
            result.dropped_boxes = sum(row.dropped_boxes for row in rows)
            planned = (row for row, stands_in in zip(rows, result.stand_ins, strict=True) if not stands_in)
            result.are_dark = [row.is_dark for row in planned if row.is_dark is not None]
        result.cache_hits = self._samples.cache.hits if self._samples.cache else 0
        result.other_failures += self._samples.bad_partners.values()
        return result

    def exclude(self, failures: dict[int, Failure]) -> None:
        self._outcomes |= failures

    def forget_rows(self) -> None:
        """The next gathering makes them afresh."""
        self._outcomes = {seed: each for seed, each in self._outcomes.items() if type(each) is not Row}

    def _for_gap(self, gap: int, unfit: set[Hashable], result: Result, mates: list[Row]) -> Row | None:
        task = self._task
        if task.items:  # most of a stream's spares are the batch's own items, so those come last
            others = sorted(set(task.spares).difference(task.references))
            taken = unfit | {row.reference for row in mates}
            if others and (row := self._stand_in(derive(gap, seeds.FILLER), taken, result, others, mates)):
                return row
        return self._stand_in(gap, unfit, result, task.spares, mates)

    def _filler(self, unfit: set[Hashable], result: Result) -> Row:
        """The other ranks will take this step, and would wait for ever for a rank that did not."""
        gap = derive(self._task.seed, seeds.FILLER)
        row = self._stand_in(gap, unfit, result, self._task.spares)
        if not row:  # the draws may have missed a few good ones among many that are known to be bad
            untried = list(islice((each for each in self._task.spares if identity(each) not in unfit), MAX_DRAWS))
            row = self._stand_in(derive(gap, seeds.SECOND_FILLER), unfit, result, untried) if untried else None
        if not row:
            failures = result.failures + result.other_failures
            cause = f" One of them:\n{failures[0].in_full()}" if failures else ""
            raise BatchError(f"This rank has no sample for its next step: {MAX_DRAWS} stand-ins failed too.{cause}")
        result.indices.append(row.reference)
        result.stand_ins.append(True)
        return row

    def _stand_in(
        self, gap: int, unfit: set[Hashable], result: Result, spares: Sequence[object], mates: Sequence[Row] = ()
    ) -> Row | None:
        if self._task.spares_on_request:
            raise SparesNeeded
        for draw in range(MAX_DRAWS):
            seed = derive(gap, draw)
            reference = spares[seed % len(spares)]
            if identity(reference) not in unfit:
                if isinstance(outcome := self._outcome(reference, seed), Row):
                    if not self.fit or self.fit(mates[0] if mates else outcome, outcome):
                        return outcome
                    outcome = self._outcomes[seed] = None  # it is a good sample, of another bucket
                unfit.add(identity(reference))
                if outcome:
                    result.other_failures.append(outcome)
        return None

    def _outcome(self, reference: object, seed: int) -> Outcome:
        if seed not in self._outcomes:
            self._outcomes[seed] = self._samples.run(reference, seed)
        return self._outcomes[seed]
