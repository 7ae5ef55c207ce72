"""The counts of one epoch, its log, and its budget of failures."""

import logging
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from runflat.config import Config
from runflat.errors import EmptyEpoch, TooManyFailures
from runflat.execution.task import Result, Task
from runflat.failures.failure import Failure, SampleError, identity, printable
from runflat.log import logger
from runflat.runtime.quarantine import Quarantine
from runflat.workers import uninterrupted

_MIN_MIDWAY, _MIN_AT_END = 64, 10  # a share of few samples says little
_WARNINGS_PER_CAUSE = 10
_MAX_FRUITLESS = 1024  # failures with no row between them, after which each draw counts: a sampler may be endless
_KEY_HINT = "hint: give the dataset a key(index) method that returns the sample's file, and failures will name it."


@dataclass
class Stats:
    """The counts and timings of one epoch. At its end, planned = delivered + quarantined + filtered + dropped.

    Attributes:
        filtered, dropped: Samples that raised Skip, and those that `drop_last` left out.
        repeated_failures: Of the quarantined, the further draws of samples that had already failed in this epoch.
        stand_ins: Rows that fill the gap of another sample. They do not count as delivered.
        dropped_boxes: Boxes that steps cropped away, or found to have no area.
        cache_hits, restarts: Images that the cache spared a decode, and workers that were replaced.
        step_seconds: The time in each step, summed over the workers.
        wait_seconds, outage_seconds: How long the training loop waited for batches, and how much of that for outages.
    """

    epoch: int = 0
    planned: int = 0
    delivered: int = 0
    quarantined: int = 0
    filtered: int = 0
    dropped: int = 0
    stand_ins: int = 0
    dropped_boxes: int = 0
    cache_hits: int = 0
    restarts: int = 0
    step_seconds: dict[str, float] = field(default_factory=dict)
    wait_seconds: float = 0.0
    outage_seconds: float = 0.0
    repeated_failures: int = 0

    def _repr_html_(self) -> str:
        from runflat.reports.pages import stats_html  # here, since Jinja is slow to import

        return stats_html(vars(self))


class StatsRecorder:
    """Advances only when a batch is handed to the training loop, never when it is prefetched."""

    def __init__(self, stats: Stats, quarantine: Quarantine, config: Config) -> None:
        self.stats = stats
        self._quarantine = quarantine
        self._config = config
        self._failed: set[Hashable] = set()
        self._fruitless = 0
        self._by_cause: defaultdict[object, list[Failure]] = defaultdict(list)
        self._logged: defaultdict[object, int] = defaultdict(int)

    def record(self, task: Task, result: Result, bars: dict[Hashable, Failure]) -> None:
        """Raises if the batch is not to be delivered."""
        stats = self.stats
        for name, seconds in zip(list(stats.step_seconds), result.seconds, strict=True):
            stats.step_seconds[name] += seconds
        for failure in result.failures + result.other_failures:
            with uninterrupted():
                is_news = self._quarantine.add(failure, task)
            if is_news:
                self._log(failure)
        self._quarantine.lift_bars(task, result)
        failures = result.failures + [bars[index] for index in result.barred]
        for failure in failures:
            if self._config.indexed and identity(failure.index) in self._failed:
                stats.repeated_failures += 1
            else:
                self._failed.add(identity(failure.index))
                self._by_cause[failure.cause].append(failure)
        self._fruitless = 0 if result.indices else self._fruitless + len(failures)
        stats.quarantined += len(failures)
        stats.filtered += result.filtered
        stand_ins = sum(result.stand_ins)
        delivered = len(result.indices) - stand_ins
        if failures:
            if self._config.on_error == "raise":
                raise SampleError(failures[0])
            self._check_budget(stats.delivered + delivered + stats.quarantined + stats.filtered, _MIN_MIDWAY)
        stats.delivered += delivered
        stats.stand_ins += stand_ins
        stats.dropped_boxes += result.dropped_boxes
        stats.cache_hits += result.cache_hits

    def close(self, has_samples: bool, may_be_empty: bool) -> None:
        stats = self.stats
        self._check_budget(stats.planned, _MIN_AT_END)
        if stats.delivered or stats.stand_ins or not has_samples:
            return
        if stats.quarantined:
            raise self._too_many(f"Epoch {stats.epoch} delivered nothing: {stats.quarantined} samples failed.")
        if may_be_empty and not stats.filtered:
            return
        reason = "the sampler gave no indices, or the stream no items. A generator can only be read once"
        if stats.filtered:
            reason = f"all {stats.filtered} samples raised Skip"
        elif stats.dropped:
            reason = f"its {stats.dropped} samples are less than one batch. Lower batch_size, or turn off drop_last"
        raise EmptyEpoch(f"Epoch {stats.epoch} delivered nothing: {reason}.")

    def summarize(self) -> None:
        if not self._by_cause:
            return
        stats = self.stats
        delivered, quarantined = f"{stats.delivered} samples", f"{stats.quarantined - stats.repeated_failures}"
        if stats.stand_ins:
            delivered += f" and {stats.stand_ins} stand-in{'s' * (stats.stand_ins > 1)},"
        if stats.repeated_failures:
            quarantined += f", drawn {stats.quarantined} times"
        lines = [f"runflat: epoch {stats.epoch} delivered {delivered} and quarantined {quarantined}"]
        for failures in sorted(self._by_cause.values(), key=len, reverse=True):
            first, more = failures[0], ", ..." if len(failures) > 3 else ""
            examples = ", ".join(failure.sample for failure in failures[:3])
            lines.append(f"{len(failures)} {first.kind} at {printable(first.place)}: {examples}{more}")
        logger.warning("%s", "\n  ".join(lines))

    def _log(self, failure: Failure) -> None:
        """The first of each cause in full, and then a line each, which a flood turns down to INFO."""
        self._logged[failure.cause] += 1
        seen = self._logged[failure.cause]
        text = str(failure) if seen == 1 else f"sample {failure.sample}, also at {printable(failure.place)}: "
        text += "" if seen == 1 else printable(failure.message)
        if seen == 1 and failure.key is None and self._config.indexed and not self._quarantine.has_hinted_at_key:
            self._quarantine.has_hinted_at_key = True
            text += f"\n  {_KEY_HINT}"
        logger.log(logging.WARNING if seen <= _WARNINGS_PER_CAUSE else logging.INFO, "runflat: quarantined %s", text)

    def _check_budget(self, out_of: int, at_least: int) -> None:
        """A sample counts once, however often it is drawn. So the share is of no more than the dataset has."""
        config, limit, failed = self._config, self._config.max_failures, self.stats.quarantined
        if self.stats.repeated_failures and self._fruitless < _MAX_FRUITLESS:
            failed -= self.stats.repeated_failures
            out_of = max(failed, min(out_of, len(config.dataset) or out_of))
        if failed > (limit if isinstance(limit, int) else max(at_least, limit * out_of)):
            raise self._too_many(
                f"{failed} of {out_of} samples failed in epoch {self.stats.epoch}, above max_failures={limit}."
            )

    def _too_many(self, headline: str) -> TooManyFailures:
        if not self._by_cause:  # they all came before a resume
            return TooManyFailures(headline)
        commonest = max(self._by_cause.values(), key=len)
        return TooManyFailures(f"{headline} The commonest cause, {len(commonest)} times:\n{commonest[0].in_full()}")
