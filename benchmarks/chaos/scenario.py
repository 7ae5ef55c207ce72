"""What a seed stands for: a source, a chain, settings and faults."""

import random

from chaos import corpus
from chaos.rigging import ERRORS, Damage, Fault, Noise, Numbers, Rigged, Storage, Trap, stack, stamp, weigh
from chaos.threads import log_under_lock
from runflat import DataLoader, samplers
from runflat import transforms as T

# A source's weight in the draw, and its largest size. Cheap samples come in greater numbers.
SOURCES = {
    "user's dataset": (38, 50_000),
    "Arrays": (20, 6_000),
    "ImageFolder": (16, 1_200),
    "TarShards": (12, 1_200),
    "boxes": (14, 600),
}
CRASHES = ["segfault", "segfault", "abort", "exit"]
BUCKETS = 4
SHORT_TIMEOUT = 0.3
MAX_NUMBERS = 20_000_000  # in a user's dataset, all of which may be kept


class Scenario:
    def __init__(self, seed, sources, *, torch):
        self.seed = seed
        self.rng = rng = random.Random(seed)
        self.source_name = self._pick({name: weight for name, (weight, _) in SOURCES.items()})
        self.form = self._pick({"indexed": 60, "sampler": 15, "stream": 13, "iterator": 5, "untouched": 14})
        self.size = rng.randint(*rng.choice([(40, 200), *[(200, SOURCES[self.source_name][1])] * 5]))
        self._source = sources.get(self.source_name) or Numbers(
            min(rng.choice([1, 8, 600, 3000]), MAX_NUMBERS // self.size)
        )
        if self.form == "untouched" and self.source_name in sources:
            self.size = len(self._source)
        elif self.form == "untouched":
            self.form = "indexed"
        self.is_encoded = self.source_name in ("ImageFolder", "TarShards", "boxes")
        self.epochs = 1 if self.form == "iterator" else rng.choice([1, 2, 2])
        self.epochs += self.form == "untouched"  # only there is the next epoch prefetched
        self.ranks = 1 if self.form in ("sampler", "iterator") else self._pick({1: 86, 2: 11, 3: 3})
        self.start_method = self._pick({"auto": 70, "fork": 7, "forkserver": 20, "spawn": 3})
        self.has_threads = self.form != "untouched" and rng.random() < 0.5
        self.output = rng.choice(["numpy", "numpy", "torch" if torch else "numpy"])
        self.cache = rng.choice([None, None, "memory", "folder"]) if self.is_encoded else None
        self.options = self._draw_options()
        self._chain_seed = rng.random()
        self._draw_surroundings()
        self.built_in_sampler = {0: "Mixture", 1: "Buckets"}.get(seed % 6) if self.options.get("shuffle") else None
        self.device = "cpu" if self.output == "torch" and seed % 4 else None
        self.step_seconds = 0.006 if self.form == "untouched" and seed % 3 else 0  # then a thread sends the tasks
        self.faults = {} if self.form == "untouched" or self.harm == "delayed crash" else self._draw_faults()

    def _draw_surroundings(self):
        """What goes wrong besides samples, and the user's own ways of batching."""
        rng, is_users = self.rng, self.source_name == "user's dataset"
        self.outage = None if self.form == "untouched" else self._pick({None: 30, "errors": 50, "stall": 12, "half": 8})
        if self.outage == "half" and (self.form == "iterator" or self.options["on_error"] == "raise"):
            self.outage = "errors"
        self.epochs = 2 if self.outage == "half" else self.epochs
        self.harm = self._pick({None: 70, "leak": 15, "delayed crash": 15}) if is_users else None
        if self.harm == "delayed crash" and (self.outage == "half" or self.options["on_error"] == "raise"):
            self.harm = None
        self.culprit = rng.randrange(self.size) if self.harm == "delayed crash" else None
        self.has_collator = is_users and rng.random() < 0.3
        if is_users and self.form == "sampler" and rng.random() < 0.7:
            self._source.buckets, self.options["drop_last"] = BUCKETS, False
        self.has_buckets = is_users and self._source.buckets > 1

    def __str__(self):
        steps, batch_steps = self._chain(None)
        shown = {name: value for name, value in vars(self).items() if name != "rng" and not name.startswith("_")}
        return "\n".join(f"  {name}: {value}" for name, value in (shown | {"steps": steps + batch_steps}).items())

    @property
    def is_stream(self):
        return self.form in ("stream", "iterator")

    def deserved(self):
        """The kinds of failure that each bad sample may be given: it may have a fault and a bad file too."""
        files = range(self.size if self.is_encoded else 0)
        kinds = {index: {"decode"} for index in files if index % corpus.PICTURES in corpus.CUT_SHORT}
        for index, fault in self.faults.items():
            if fault.kind:
                kinds.setdefault(index, set()).add(fault.kind)
        return kinds

    def reference(self, rank):
        return self._loader(rank, None, num_workers=0, cache=self.cache and "memory")

    def loader(self, rank, folder):
        """Each has its own number of workers. With none, it too raises in place of dying."""
        workers = self._pick({0: 0 if self.form == "iterator" else 6, 1: 25, 2: 40, 3: 20, 5: 9})
        hangs = self.outage == "stall" or any(fault.name.startswith("hang") for fault in self.faults.values())
        return self._loader(
            rank,
            folder if workers else None,
            num_workers=workers,
            start_method=self.start_method,
            persistent_workers=self.rng.random() < 0.3,
            prefetch=self.rng.choice([None, None, None, 1, 3, 40]),
            sample_timeout=SHORT_TIMEOUT if hangs else 60,
            output=self.output,
            device=self.device,
            cache=folder / "cache" if self.cache == "folder" else self.cache,
        )

    def _loader(self, rank, folder, **options):
        dataset = Rigged(self._source, self.size, self._trap("dataset", folder))
        forms = {"stream": dataset.stream, "iterator": dataset.stream(), "untouched": self._source}
        if self.form == "sampler":
            options["sampler"] = EpochSampler(self.size)
        if self.has_buckets:
            options |= {
                "sampler": None,
                "batch_size": 1,
                "batch_sampler": Buckets(self.size, self.options["batch_size"]),
            }
        if self.built_in_sampler:  # each gives every sample once, as the checks expect
            options |= {"shuffle": False, **self._built_in_sampler()}
        if self.has_collator:
            options["collate_fn"] = stack
        steps, batch_steps = self._chain(folder)
        return DataLoader(
            forms.get(self.form, dataset),
            transform=steps,
            batch_transform=batch_steps,
            shard=(rank, self.ranks) if self.ranks > 1 else None,
            seed=self.seed,
            with_info=True,
            max_failures=1.0,
            **self.options | options,
        )

    def _built_in_sampler(self):
        if self.built_in_sampler == "Buckets" and not self.options["drop_last"]:
            keys = [index % BUCKETS for index in range(self.size)]
            return {"batch_size": 1, "batch_sampler": samplers.Buckets(keys, self.options["batch_size"])}
        parts = [self.size // 3, self.size - self.size // 3]
        return {"sampler": samplers.Mixture(parts, parts)}

    def _draw_options(self):
        rng = self.rng
        sizes = [
            size for size in (1, 2, 3, 8, 16, 32, 50, 64, 128, 256, 512) if self.size / 200 <= size <= self.size / 8
        ]
        on_error = "skip" if self.form == "iterator" else self._pick({"skip": 56, "replace": 38, "raise": 6})
        options = {
            "batch_size": rng.choice(sizes),
            "on_error": on_error,
            "drop_last": self.form != "iterator" and rng.random() < 0.3,
            "ordered": on_error == "raise" or rng.random() < 0.75,
        }
        if self.form != "sampler" and rng.random() < 0.7:
            options |= {"shuffle_buffer": rng.choice([5, 300])} if self.is_stream else {"shuffle": True}
        return options

    def _draw_faults(self):
        rng = self.rng
        places = ["step"] if self.is_stream else ["dataset", "step"]
        faults = [Fault(rng.choice([*ERRORS, "none"]), rng.choice(places)) for _ in range(rng.randint(0, 12))]
        faults += [Fault("unreadable", rng.choice(places), 1) for _ in range(rng.randint(0, 2))]
        for _ in range(rng.randint(0, 2 if self.start_method == "spawn" else 14)):
            faults.append(Fault(rng.choice(CRASHES), rng.choice(places), rng.choice([None, 1])))
        rare = [
            (0.12, Fault(rng.choice(["hang", "hang in C"]), rng.choice(places), rng.choice([None, 1]))),
            (0.1, Fault("SIGKILL", rng.choice(places), rng.choice([None, 2]))),
            (0.3 * (self.source_name == "user's dataset" and not self.has_buckets), Fault("odd shape", "step")),
            # Barred, such a sample is no partner any more, while in the reference it still is.
            (0.25 * (not self._mixes()), Fault(rng.choice(["error", *CRASHES]), "batch step")),
        ]
        faults = [fault for chance, fault in rare if rng.random() < chance] + faults
        del faults[self.size // 12 :]
        return dict(zip(rng.sample(range(self.size), len(faults)), faults, strict=True))

    def _mixes(self):
        return self.source_name != "user's dataset" and self._chain_seed < 0.15

    def _chain(self, folder):
        """The steps and the batch steps: new objects, but the same each time."""
        rng = random.Random(self._chain_seed)

        def maybe(chance, *steps):
            return [rng.choice(steps)] if rng.random() < chance else []

        trap, batch_trap = self._trap("step", folder), self._trap("batch step", folder)
        steps = [T.Decode()] if self.is_encoded else []
        steps.insert(rng.randint(0, len(steps)), trap if trap.faults else None)
        batch_steps = [batch_trap.on_each] if batch_trap.faults else []
        if self.source_name == "boxes":
            steps += maybe(0.3, T.RandomIoUCrop(), T.RandomZoomOut(side_range=(1, 2)), T.RandomAffine(10))
            steps += [T.RandomHorizontalFlip(), T.Mosaic(48, p=0.3) if self._mixes() else T.Resize(32, max_size=48)]
            batch_steps += [T.PadBatch(16), *maybe(0.4, T.PadBoxes())]
        elif self.source_name != "user's dataset":
            side = rng.choice([16, 16, 40])
            crops = [T.RandomResizedCrop(side), T.Letterbox(side), *[T.RandomCrop(16)] * 2]
            steps += [rng.choice(crops), *maybe(0.6, T.RandomHorizontalFlip()), *maybe(0.2, stamp)]
            steps += maybe(0.12, T.ColorJitter(0.3, 0.3), T.TrivialAugmentWide(), T.RandomErasing())
            steps += [rng.choice([T.MixUp, T.CutMix])(num_classes=corpus.CLASSES)] if self._mixes() else []
            steps += maybe(0.5, T.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.2))) + maybe(0.5, T.ToCHW())
            batch_steps += maybe(0.1 * (not self._mixes()), T.CutMix(num_classes=corpus.CLASSES))
        steps += maybe(0.5 * (self.form != "untouched"), *map(Noise, Noise.KINDS))
        steps.insert(0, self.outage and Storage(folder))
        steps.append(self.harm and Damage(folder, self.harm, self.culprit))
        steps += [log_under_lock] * self.has_threads
        return [step for step in steps if step], batch_steps + maybe(0.15, weigh)

    def _trap(self, place, folder):
        return Trap({index: fault for index, fault in self.faults.items() if fault.place == place}, folder)

    def _pick(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]


class EpochSampler:
    """Shuffles by its epoch, as torch's DistributedSampler does."""

    def __init__(self, size):
        self.size, self.epoch = size, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(self.size), self.size))


class Buckets(EpochSampler):
    """Batches of samples that have one shape."""

    def __init__(self, size, batch_size):
        super().__init__(size)
        buckets = [range(first, size, BUCKETS) for first in range(BUCKETS)]
        self.batches = [each[at : at + batch_size] for each in buckets for at in range(0, len(each), batch_size)]

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(self.batches, len(self.batches)))
