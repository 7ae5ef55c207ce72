"""The names under which a run counts its scenarios, to show what it has drawn."""

from chaos import orders

_FAMILIES = {"paired": "T.Fields", "CHW": "T.Layout", "THWC": "T.Layout"}


def expected(sources, *, torch):
    """Those that are listed even if they are never drawn."""
    names = [f"source: {name}" for name in sources]
    names += [f"sampler: {name}{way}" for name in orders.BUILT_IN for way in ("", ", sharded", ", resumed")]
    names += ["T.Views", "no user code", "seek indexes in a folder", "workers: forked", "workers: forked, persistent"]
    names += ["kept remote files", "outage: server"] * any(source.is_remote for source in sources.values())
    return names + ["device", "the drop-in"] * bool(torch)


def of(scenario, folder):
    """After it has run, with `folder` as it was left."""
    has = {
        f"source: {scenario.source_name}": True,
        f"form: {scenario.form}": scenario.has_users_code,
        "no user code": not scenario.has_users_code,
        f"sampler: {scenario.sampler}": scenario.sampler,
        f"sampler: {scenario.sampler}, sharded": scenario.sampler and scenario.ranks > 1,
        "sampler: the user's buckets": scenario.has_buckets,
        _FAMILIES.get(scenario.source.family): scenario.source.family in _FAMILIES,
        "T.Views": scenario.has_views,
        "mixing": scenario.mixes,
        f"cache: {scenario.cache}": scenario.cache,
        "seek indexes in a folder": scenario.source_name == "large JPEGs" and any(folder.glob("cache/seek-*")),
        "kept remote files": scenario.source.is_remote and any(folder.glob("cache/files-*")),
        f"outage: {scenario.outage}": scenario.outage,
        f"a {scenario.harm}": scenario.harm,
        "device": scenario.device,
        "the drop-in": scenario.is_drop_in,
        "threads": scenario.has_threads,
        "a collator": scenario.has_collator,
    }
    return {name for name, is_there in has.items() if is_there}


def of_resume(scenario):
    return {f"sampler: {scenario.sampler}, resumed"} if scenario.sampler else set()


def of_workers(scenario, loader):
    if not loader.num_workers:
        return {"workers: none"}
    if scenario.start_method == "fork" or (scenario.start_method == "auto" and scenario.has_users_code):
        return {"workers: forked, persistent" if loader.persistent_workers else "workers: forked"}
    return {f"workers: {scenario.start_method}"}
