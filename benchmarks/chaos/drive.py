"""A training loop that has a bad day."""

import contextlib
import itertools
import json
import math
import threading
import time

import numpy as np

from chaos import checks, features, orders
from chaos.checks import Seen, require
from chaos.threads import LOCK
from runflat import SampleError

MAX_STOPS = 3  # in one epoch


def play(scenario, folder, outside, counts):
    """Each rank's epochs, one rank after the other. Returns the features that took part."""
    drives = [Drive(scenario, rank, folder, outside, counts) for rank in range(scenario.ranks)]
    epochs = zip(*(drive.run() for drive in drives), strict=True)
    blamed = set().union(*(drive.blamed for drive in drives))
    for epoch, ranks in enumerate(epochs):
        checks.check_each_sample(scenario, orders.planned(scenario, epoch), ranks, blamed)
    return features.of(scenario, folder).union(*(drive.features for drive in drives))


def undisturbed(loader, epoch):
    seen = Seen()
    loader.set_epoch(epoch)
    try:
        for batch, info in loader:
            seen.add(batch, info)
        seen.finish(loader.stats())
    except SampleError as error:
        seen.stopped_by = error.failure.index
    return seen


class Drive:
    """One rank's run, through as many passes and loaders as its stops call for."""

    def __init__(self, scenario, rank, folder, outside, counts):
        self.blamed, self.features = set(), set()
        self._scenario, self._rank, self._folder, self._outside, self._counts = scenario, rank, folder, outside, counts
        self._rng = scenario.rng
        self._kept = []  # with their checksums
        self._share_kept = self._rng.choice([0, 0.02, 0.02, 0.3, 1])
        self._had_no_workers = False
        self._outage = None  # the timer that ends it

    def run(self):
        scenario, epochs = self._scenario, []
        self._open()
        for epoch in range(scenario.epochs):
            epochs.append(seen := self._epoch(epoch))
            # An iterator's draws depend on where it was left, and the others lose samples that the reference has.
            if not (
                scenario.form == "iterator" or scenario.culprit is not None or (scenario.outage == "half" and not epoch)
            ):
                with scenario.reference(self._rank) as reference:
                    expected = undisturbed(reference, epoch)
                checks.check_against_reference(seen, expected, ordered=scenario.options["ordered"])
        self._close()
        require(all(checks.checksum(kept) == before for kept, before in self._kept), "A kept batch has changed.")
        self._counts["kept batches"] += len(self._kept)
        self._counts["samples"] += sum(len(batch.indices) for seen in epochs for batch in seen.batches)
        return epochs

    def _epoch(self, epoch):
        seen = Seen()
        self._loader.set_epoch(epoch)
        self._may_have_outage = self._scenario.outage != "half" or not epoch
        for stops in itertools.count():
            if self._pass(seen, may_stop=stops < MAX_STOPS):
                return seen
            if self._scenario.form == "iterator":  # it goes on by itself
                if self._is_spent(seen):
                    return seen
                continue
            if self._rng.random() < 0.1:
                return seen
            state = json.loads(json.dumps(self._loader.state_dict()))
            if state["epoch"] > epoch:  # Ctrl-C came just as the epoch ended
                seen.finish(self._loader.stats())
                return seen
            if self._rng.random() < 0.4:
                self._close()
                self._open()
            self._loader.load_state_dict(state)
            if self._scenario.is_drop_in:  # which after an epoch's last step would go on to the next
                self._loader.set_epoch(epoch)
            self._counts["resumes"] += 1
            self.features |= features.of_resume(self._scenario)

    def _is_spent(self, seen):
        """Whether an iterator has no good item left, so that another pass would be an error."""
        skipped = {index for index, fault in self._scenario.faults.items() if fault.name == "skip"}
        return not set(range(self._scenario.size)) - skipped - set(self._scenario.deserved()) - set(seen.planned_rows())

    def _pass(self, seen, *, may_stop):
        """Returns whether it came to the end of the epoch."""
        scenario, rng = self._scenario, self._rng
        steps_left = math.ceil(scenario.size / scenario.ranks / scenario.options["batch_size"]) - len(seen.batches)
        stop = rng.choices([None, "break", "Ctrl-C"], [50, 22, 28])[0] if may_stop else None
        limit = rng.randint(0, max(steps_left, 0)) if stop == "break" else None
        blows = self._draw_blows(steps_left, ctrl_c=stop == "Ctrl-C")
        parting = self._draw_ctrl_c() if stop == "break" else None  # for the finalizers
        is_locked = scenario.has_threads and rng.random() < 0.1
        self._counts["passes begun with a lock held"] += is_locked
        received, has_ended = [], False
        try:
            self._outside.allow_ctrl_c()
            self._outside.aim(blows.get(-1))
            with LOCK if is_locked else contextlib.nullcontext():
                batches = iter(self._loader)
            for step in itertools.islice(itertools.count(), limit):
                self._outside.aim(blows.get(step))
                received.extend(itertools.islice(batches, 1))  # in one go, which leaves Ctrl-C no gap in our own code
                if has_ended := not received:
                    break
                with self._outside.ctrl_c_put_off():
                    self._train(seen, *received.pop())
                    self._now_and_then(steps_left)
            self._counts["breaks"] += not has_ended
            self._outside.aim(parting)
            del batches
            self._outside.forbid_ctrl_c()
        except KeyboardInterrupt:
            self._counts["Ctrl-Cs"] += 1
        except SampleError as error:
            self._outside.forbid_ctrl_c()
            seen.stopped_by = error.failure.index
        finally:
            self._outside.calm()
            self._end_outage()
        if received:
            self._train(seen, *received.pop())
        if has_ended:
            seen.finish(self._loader.stats())
        return has_ended or seen.stopped_by is not None

    def _now_and_then(self, steps):
        """An outage or a peek. Both come after a batch, since a loader in which nothing has passed has no controls."""
        scenario, rng = self._scenario, self._rng
        if scenario.outage and self._may_have_outage and rng.random() < 4 / max(steps, 8):
            is_stall = scenario.outage == "stall"
            if scenario.outage == "server":
                self._outside.aim([(0, "server", rng.uniform(0.005, 0.15))])
            elif not (self._outage and self._outage.is_alive()) and (self._loader.num_workers or not is_stall):
                (flag := self._folder / "down").symlink_to(scenario.outage)
                self._outage = threading.Timer(
                    rng.uniform(0.4, 1.2) if is_stall else rng.uniform(0.005, 0.15), flag.unlink
                )
                self._outage.start()
                self._counts[f"outages: {scenario.outage}"] += 1
        may_peek = scenario.ranks == 1 and scenario.form != "iterator" and scenario.options["on_error"] != "raise"
        may_peek &= not (scenario.is_drop_in and self._loader.persistent_workers)  # PyTorch then has one iterator
        if may_peek and scenario.outage != "half" and rng.random() < 0.3 / max(steps, 8):
            next(iter(self._loader))
            self._counts["peeks"] += 1

    def _end_outage(self):
        if self._outage:
            self._outage.join()

    def _draw_blows(self, steps, *, ctrl_c):
        """By the step that they follow: a delay, a target, and a pick among the workers. Step -1 is the start."""
        rng = self._rng
        targets = rng.choices(
            ["worker", "all workers", "template", "reader"],
            [70, 18, 12, 50 * self._scenario.source.is_remote],
            k=rng.choice([0, 0, 1, 1, 2]),
        )
        if any(fault.name == "SIGKILL" and fault.times for fault in self._scenario.faults.values()):
            targets = []  # a sample that is killed a third time is rightly blamed
        blows = {}
        for target in targets + ["trainer"] * ctrl_c:
            step = -1 if rng.random() < 0.25 else rng.randrange(max(steps, 1))
            delay = 10 ** rng.uniform(-4, -0.5 if step < 0 else -2)
            blows.setdefault(step, []).append((delay, target, rng.random()))
        return blows

    def _draw_ctrl_c(self):
        """Now and then, one that comes at once."""
        return [(self._rng.uniform(0, 0.003), "trainer", 0)] if self._rng.random() < 0.25 else None

    def _train(self, seen, batch, info):
        time.sleep(self._scenario.step_seconds)
        seen.add(batch, info)
        largest = batch.get("x", batch.get("image"))
        largest = largest[0] if isinstance(largest, list) else largest  # of several views
        luck = seen.batches[-1].checksum / 2**32  # not from the scenario's generator, whose draws would shift
        if luck < self._share_kept:
            kept = batch if len(self._kept) % 2 else largest[-1:]  # a view must be enough to keep the memory
            self._kept.append((kept, checks.checksum(kept)))
        elif luck > 0.9:
            np.asarray(largest)[...] = 77

    def _open(self):
        self._loader = self._scenario.loader(self._rank, self._folder)
        self._had_no_workers |= not self._loader.num_workers
        self.features |= features.of_workers(self._scenario, self._loader)

    def _close(self):
        checks.check_blame(self._scenario, self._loader.quarantine, with_workers=not self._had_no_workers)
        self.blamed |= {failure.index for failure in self._loader.quarantine}
        blows = self._draw_ctrl_c()
        try:
            self._outside.allow_ctrl_c()
            self._outside.aim(blows)
            self._loader.close()
            self._outside.forbid_ctrl_c()
        except KeyboardInterrupt:
            self._counts["Ctrl-Cs"] += 1
        self._outside.calm()
        del self._loader  # which must end whatever an interrupted close has not
