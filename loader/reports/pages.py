"""HTML: the report, and what a notebook shows. The template escapes every value, and the script only sets text."""

import itertools
import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from runflat.failures.failure import Failure, by_cause, printable
from runflat.reports.commands import command, quoted
from runflat.reports.thumbnails import SIDE, thumbnails

_IN_A_NOTEBOOK = 12
# A sample's own message and key are cut out of its texts, so that samples can share what is left. These mark the gaps.
_MESSAGE, _KEY = "\0", "\1"


def report_page(failures: Sequence[Failure], folder: str, target: list[str] | None, max_thumbnails: int) -> str:
    """The samples are data for a script that draws a few at a time, so that a page of any size opens at once."""
    causes = by_cause(failures)
    pictured = _of_each_cause(causes, max_thumbnails)
    pictures = {id(pictured[number]): url for number, url in thumbnails(pictured).items()}
    texts: dict[str, int] = {}

    def number_of(text: str, own: str, stand_in: str) -> int:
        return texts.setdefault(text.replace(own, stand_in) if own else text, len(texts))

    def row(failure: Failure) -> list[Any]:
        key = printable(failure.key or "")
        message, *others = map(_lines, (failure.message, failure.inputs_in_words, failure.hint, failure.traceback))
        return [
            quoted(str(failure.index)),
            key,
            number_of(message, key, _KEY),
            *(number_of(text, message, _MESSAGE) for text in others),
            failure.epoch,
            failure.count,
            failure.seed,
            *([pictures[id(failure)]] if id(failure) in pictures else []),
        ]

    first, *options = target or ["TARGET"]
    dashes = ["--"] if any(str(each.index).startswith("-") for each in failures) else []  # or it would be an option
    data = {
        "causes": [{"name": each[0].cause_in_words, "rows": list(map(row, each))} for each in causes],
        "texts": list(texts),
        "replay": command("replay", *options, *dashes, first, folder),
    }
    # Escaping "<" is all that keeps JSON in ASCII from ending its script element.
    embedded = Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
    return _render("report.html", causes=causes, total=len(failures), folder=folder, target=target, data=embedded)


def quarantine_html(failures: Sequence[Failure]) -> str:
    causes = by_cause(failures)
    shown = _of_each_cause(causes, _IN_A_NOTEBOOK)
    return _render("quarantine.html", causes=causes, total=len(failures), shown=shown, pictures=thumbnails(shown))


def stats_html(stats: Mapping[str, Any]) -> str:
    return _render("stats.html", stats=stats, total=sum(stats["step_seconds"].values()) or 1)


def _lines(text: str | None) -> str:
    """Printable, but for its line ends."""
    if not text or text.replace("\n", "").isprintable():
        return text or ""
    return "\n".join(map(printable, text.split("\n")))


def _of_each_cause(causes: list[list[Failure]], count: int) -> list[Failure]:
    """The first of every cause, then the second of every cause, and so on."""
    return list(itertools.islice(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*causes))), count))


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(side=SIDE, **values)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("runflat.reports"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
