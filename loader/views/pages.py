"""HTML: the report, and what a notebook shows. The template escapes every value, and the script only sets text."""

import itertools
import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from runflat.books import Stats
from runflat.failure import Failure, by_cause, printable
from runflat.views.commands import command, quoted
from runflat.views.thumbnails import SIDE, thumbnails

_IN_A_NOTEBOOK = 12
# They stand for a sample's own message and key in a text that many samples share. No text has them: they are escaped.
_MESSAGE, _KEY = "\0", "\1"


def report_page(failures: Sequence[Failure], folder: str, target: list[str] | None, max_thumbnails: int) -> str:
    """The samples are data for a script that draws a few at a time, so that a page of any size opens at once."""
    causes = by_cause(failures)
    pictured = _of_each_cause(causes, max_thumbnails)
    pictures = {id(pictured[number]): url for number, url in thumbnails(pictured).items()}
    texts: dict[str, int] = {}

    def shared(text: str, failure: Failure) -> int:
        if not text.replace("\n", "").isprintable():
            text = "\n".join(map(printable, text.split("\n")))
        elif failure.message:
            text = text.replace(failure.message, _MESSAGE)
        return texts.setdefault(text, len(texts))

    def row(failure: Failure) -> list[Any]:
        key, message = printable(failure.key or ""), "\n".join(map(printable, failure.message.split("\n")))
        return [
            quoted(str(failure.index)),
            key,
            texts.setdefault(message.replace(key, _KEY) if key else message, len(texts)),
            *(shared(text, failure) for text in (failure.inputs_in_words, failure.hint or "", failure.traceback)),
            failure.epoch,
            failure.count,
            failure.seed,
            *([pictures[id(failure)]] if id(failure) in pictures else []),
        ]

    first, *options = target or ["TARGET"]
    data = {
        "causes": [{"name": each[0].cause_in_words, "rows": list(map(row, each))} for each in causes],
        "texts": list(texts),
        "replay": command("replay", *options, "--", first, folder).replace(" -- ", " ", not _needs_dashes(failures)),
    }
    # Escaping "<" is all that keeps JSON in ASCII from ending its script element.
    embedded = Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
    return _render("report.html", causes=causes, total=len(failures), folder=folder, target=target, data=embedded)


def quarantine_html(failures: Sequence[Failure]) -> str:
    causes = by_cause(failures)
    shown = _of_each_cause(causes, _IN_A_NOTEBOOK)
    return _render("quarantine.html", causes=causes, total=len(failures), shown=shown, pictures=thumbnails(shown))


def stats_html(stats: Stats) -> str:
    return _render("stats.html", stats=stats, total=sum(stats.step_seconds.values()) or 1)


def _needs_dashes(failures: Sequence[Failure]) -> bool:
    """Whether some index would pass for an option."""
    return any(str(failure.index).startswith("-") for failure in failures)


def _of_each_cause(causes: list[list[Failure]], count: int) -> list[Failure]:
    """The first of every cause, then the second of every cause, and so on."""
    return list(itertools.islice(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*causes))), count))


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(side=SIDE, **values)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("runflat.views"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
