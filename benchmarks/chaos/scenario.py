"""What a seed stands for: a source, a chain, settings and faults."""

import random

from chaos import chains, corpus, orders
from chaos.chains import maybe
from chaos.rigging import ERRORS, Damage, Fault, Noise, Numbers, Rigged, Storage, Trap, stack, weigh
from chaos.threads import log_under_lock
from runflat import Cache, DataLoader
from runflat.interop import ppdet

CRASHES = ["segfault", "segfault", "abort", "exit"]
CACHES = {None: 40, "memory": 20, "a folder": 15, "a folder that fills up": 10, "a folder without pixels": 15}
SHORT_TIMEOUT = 0.3
MAX_NUMBERS = 20_000_000  # in a user's dataset, all of which may be kept


class Scenario:
    def __init__(self, seed, sources, *, torch):
        self.seed = seed
        self.rng = rng = random.Random(seed)
        self.source_name = self._pick({name: source.weight for name, source in sources.items()})
        self.source = source = sources[self.source_name]
        self.form = self._draw_form()
        self.has_users_code = self.form != "untouched"
        self.size = rng.randint(*rng.choice([(40, 200), *[(200, source.max_size)] * 5]))
        self.size = self.size if self.has_users_code else corpus.PICTURES
        self._dataset = source.dataset or Numbers(min(rng.choice([1, 8, 600, 3000]), MAX_NUMBERS // self.size))
        self.epochs = 1 if self.form == "iterator" else rng.choice([1, 2, 2])
        self.epochs += not self.has_users_code  # only then is the next epoch prefetched
        self.ranks = 1 if self.form in ("sampler", "iterator") else self._pick({1: 80, 2: 17, 3: 3})
        self.start_method = self._pick({"auto": 70, "fork": 7, "forkserver": 20, "spawn": 3})
        self.has_threads = self.has_users_code and rng.random() < 0.5
        self.output = rng.choice(["numpy", "numpy", "torch" if torch else "numpy"])
        may_drop_in = self.output == "torch" and not self.is_stream and source.family not in ("boxes", "ppdet")
        self.is_drop_in = may_drop_in and rng.random() < 0.4
        self.device = "cpu" if self.output == "torch" and not self.is_drop_in and rng.random() < 0.75 else None
        self.cache = self._pick(CACHES) if source.is_encoded else None
        self.options = self._draw_options()
        self.sampler = rng.choice(orders.BUILT_IN) if self.options.get("shuffle") and rng.random() < 0.45 else None
        if self.sampler == "Buckets":
            self.options["drop_last"] = False
        self.mixes = source.family in ("pictures", "boxes") and rng.random() < 0.15
        self.has_views = source.family == "pictures" and not self.mixes and rng.random() < 0.15
        self._chain_seed = rng.random()
        self._draw_surroundings()
        self.step_seconds = 0 if self.has_users_code or rng.random() < 0.5 else 0.006  # then a thread sends the tasks
        self.faults = self._draw_faults() if self.has_users_code and self.harm != "delayed crash" else {}

    def _draw_form(self):
        """How the loader gets the source. An untouched one has no rigging, so only outside kills can harm it."""
        if self.source.family == "ppdet":
            return "untouched"
        streams = not self.source.is_remote  # a stream is the user's own code, and nothing waits for its storage
        untouched = 0 if self.source.family == "numbers" else 50 if self.source.is_encoded else 14
        return self._pick(
            {"indexed": 60, "sampler": 15, "stream": 13 * streams, "iterator": 5 * streams, "untouched": untouched}
        )

    def _draw_surroundings(self):
        """What goes wrong besides samples, and the user's own ways of batching."""
        rng, is_users = self.rng, self.source_name == "user's dataset"
        self.outage = self._pick({None: 34, "errors": 50, "stall": 8, "half": 8}) if self.has_users_code else None
        if self.source.is_remote:
            self.outage = self._pick({None: 30, "server": 70})
        if self.outage == "half" and (self.form == "iterator" or self.options["on_error"] == "raise"):
            self.outage = "errors"
        self.epochs = 2 if self.outage == "half" else self.epochs
        self.harm = self._pick({None: 70, "leak": 15, "delayed crash": 15}) if is_users else None
        if self.harm == "delayed crash" and (self.outage == "half" or self.options["on_error"] == "raise"):
            self.harm = None
        self.culprit = rng.randrange(self.size) if self.harm == "delayed crash" else None
        self.has_collator = is_users and rng.random() < 0.3
        if is_users and self.form == "sampler" and rng.random() < 0.7:
            self._dataset.buckets, self.options["drop_last"] = orders.BUCKETS, False
        self.has_buckets = is_users and self._dataset.buckets > 1

    def __str__(self):
        steps, batch_steps = self._chain(None)
        shown = {name: value for name, value in vars(self).items() if name not in ("rng", "source", "_dataset")}
        return "\n".join(f"  {name}: {value}" for name, value in (shown | {"steps": steps + batch_steps}).items())

    @property
    def is_stream(self):
        return self.form in ("stream", "iterator")

    def deserved(self):
        """The kinds of failure that each bad sample may be given: it may have a fault and a bad file too."""
        files = range(self.size if self.source.is_encoded else 0)
        kinds = {index: {"decode"} for index in files if index % corpus.PICTURES in corpus.CUT_SHORT}
        for index, fault in self.faults.items():
            if fault.kind:
                kinds.setdefault(index, set()).add(fault.kind)
        return kinds

    def reference(self, rank):
        """A cache of pixels decodes at one scale, so it has one if the scenario has."""
        keeps_pixels = self.cache not in (None, "a folder without pixels")
        return self._loader(rank, None, num_workers=0, cache="memory" if keeps_pixels else None)

    def loader(self, rank, folder):
        """Each has its own number of workers. With none, it too raises in place of dying."""
        workers = self._pick({0: 0 if self.form == "iterator" else 6, 1: 25, 2: 40, 3: 20, 5: 9})
        hangs = self.outage == "stall" or any(fault.name.startswith("hang") for fault in self.faults.values())
        caches = {
            "a folder": folder / "cache",
            "a folder that fills up": Cache(folder / "cache", budget=200_000),
            "a folder without pixels": Cache(folder / "cache", pixels=False),
        }
        return self._loader(
            rank,
            folder if workers else None,
            num_workers=workers,
            start_method=self.start_method,
            persistent_workers=self.rng.random() < 0.3 and workers > 0,
            prefetch=self.rng.choice([None, None, None, 1, 3, 40]),
            sample_timeout=SHORT_TIMEOUT if hangs else 60,
            output=self.output,
            device=self.device,
            cache=caches.get(self.cache, self.cache),
        )

    def _loader(self, rank, folder, **options):
        shard = (rank, self.ranks) if self.ranks > 1 else None
        options |= {"shard": shard, "seed": self.seed, "with_info": True, "max_failures": 1.0}
        options |= self.options | self._order() | ({"collate_fn": stack} if self.has_collator else {})
        if self.source.family == "ppdet":
            return ppdet.load_reader(self._dataset, **{"shuffle": False} | options)
        rigged = Rigged(self._dataset, self.size, self._trap("dataset", folder))
        dataset = {"stream": rigged.stream, "iterator": rigged.stream(), "untouched": self._dataset}.get(
            self.form, rigged
        )
        options["transform"], options["batch_transform"] = self._chain(folder)
        if not self.is_drop_in:
            return DataLoader(dataset, **options)
        from runflat.interop import torch

        options = {name: value for name, value in options.items() if name not in ("output", "device")}
        return torch.DataLoader(dataset, in_order=options.pop("ordered"), **options)

    def _order(self):
        batch_size = self.options["batch_size"]
        if self.sampler:
            return {"shuffle": False, **orders.built_in(self.sampler, self.size, batch_size)}
        if self.has_buckets:
            return {"batch_size": 1, "batch_sampler": orders.Buckets(self.size, batch_size)}
        return {"sampler": orders.EpochSampler(self.size)} if self.form == "sampler" else {}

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
        may_hang = not self.source.is_remote  # a worker's first request takes longer than the short timeout
        rare = [
            (0.12 * may_hang, Fault(rng.choice(["hang", "hang in C"]), rng.choice(places), rng.choice([None, 1]))),
            (0.1, Fault("SIGKILL", rng.choice(places), rng.choice([None, 2]))),
            (0.3 * (self.source_name == "user's dataset" and not self.has_buckets), Fault("odd shape", "step")),
            # Barred, such a sample is no partner any more, while in the reference it still is.
            (0.25 * (not self.mixes), Fault(rng.choice(["error", *CRASHES]), "batch step")),
        ]
        faults = [fault for chance, fault in rare if rng.random() < chance] + faults
        del faults[self.size // 12 :]
        return dict(zip(rng.sample(range(self.size), len(faults)), faults, strict=True))

    def _chain(self, folder):
        """The steps and the batch steps: new objects, but the same each time."""
        if self.source.family == "ppdet":  # its config has them
            return [], []
        rng = random.Random(self._chain_seed)
        opening, (steps, batch_steps) = chains.opening(self.source), chains.augmenting(self, rng)
        if not self.has_users_code:
            return opening + steps, batch_steps
        trap, batch_trap = self._trap("step", folder), self._trap("batch step", folder)
        opening.insert(rng.randint(0, len(opening)), trap if trap.faults else None)
        steps = [self.outage not in (None, "server") and Storage(folder), *opening, *steps]
        steps += maybe(rng, 0.5, *map(Noise, Noise.KINDS))
        steps.append(self.harm and Damage(folder, self.harm, self.culprit))
        steps += [log_under_lock] * self.has_threads
        batch_steps = [batch_trap.on_each] * bool(batch_trap.faults) + batch_steps + maybe(rng, 0.15, weigh)
        return [step for step in steps if step], batch_steps

    def _trap(self, place, folder):
        return Trap({index: fault for index, fault in self.faults.items() if fault.place == place}, folder)

    def _pick(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]
