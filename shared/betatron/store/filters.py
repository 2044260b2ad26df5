"""The one syntax in which jobs, stored files, streams and the history are searched.

    ramp, #machine development, fill=9003, note=after the ramp, tune>0.28

Commas separate the conditions, and all must hold. A condition is words to find, a `#tag`, a label or a
comparison of a number. The comma may be left out before the last three, and "quotes" keep a text whole.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Double, and_, case, cast, func, or_, select

from betatron.errors import InputError
from betatron.store.tables import JobRow, LabelRow, MetricRow

Condition = ColumnElement[bool]

MAX_WORDS = 20
COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
METHOD = func.coalesce(JobRow.summary["method"].as_string(), JobRow.kind)
# What the list of jobs calls the numbers that it shows.
_METRICS = {"tune": "median_tune", "β-beating": "beta_beating", "beta-beating": "beta_beating"}
_JOB_FIELDS: dict[str, Any] = {"kind": JobRow.kind, "state": JobRow.state, "name": JobRow.name}
_JOB_FIELDS["method"] = METHOD
_TOKEN = re.compile(r'(?P<name>[\w.-]+)\s*(?P<sign>[<>]=?|=)|(?P<mark>[,#])|"(?P<quoted>[^"]*)"|[^\s,]+')


@dataclass
class Term:
    """One condition. `sign` is a comparison, "#" for a tag, or empty for words to find."""

    name: str = ""
    sign: str = ""
    words: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Searched:
    """What a search runs over.

    Attributes:
        owner: the column with the id of the job, stream or upload that a row belongs to.
        shows: given a word, the condition that the row's own text holds it. Tags and labels always count.
        numbers: the row's own numbers, which take the place of a job's metrics of those names.
        labels: the row's own labels, which take the place of its owner's where they aren't null.
    """

    owner: Any
    shows: Callable[[str], Condition]
    numbers: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, Any] = field(default_factory=dict)

    def matching(self, text: str | None) -> list[Condition]:
        return [self._condition(term) for term in parse(text or "")]

    def _condition(self, term: Term) -> Condition:
        if not term.sign:
            return and_(*map(self._word, term.words))
        whole = self._value(term, " ".join(term.words))
        if len(term.words) == 1:
            return whole
        # "beam=1 ramp" is a label with a space in it, or a label and a word.
        return whole | and_(self._value(term, term.words[0]), *map(self._word, term.words[1:]))

    def _word(self, word: str) -> Condition:
        labelled = select(LabelRow.owner_id).where(holds(word, LabelRow.key + "=" + LabelRow.value))
        return self.shows(word) | (self.owner == word) | self._owned(labelled)

    def _value(self, term: Term, value: str) -> Condition:
        name, number, compare = term.name.lower(), _number(value), COMPARE.get(term.sign)
        labelled = select(LabelRow.owner_id).where(LabelRow.key.in_({term.name, name}))
        if number is not None and compare and name in self.numbers:
            return compare(self.numbers[name], number)
        options = []
        if term.sign in ("#", "="):
            options.append(self._owned(labelled.where(func.lower(LabelRow.value) == value.lower())))
        if term.sign == "=" and name in _JOB_FIELDS:
            options.append(
                self._owned(select(JobRow.id).where(func.lower(_JOB_FIELDS[name]) == value.lower()))
            )
        if number is not None and compare:
            measured = select(MetricRow.job_id).where(MetricRow.name.in_({term.name, metric_name(name)}))
            options.append(self._owned(measured.where(compare(MetricRow.value, number))))
            if term.sign != "=":
                options.append(self._owned(labelled.where(compare(_LABEL_AS_NUMBER, number))))
        found = or_(False, *options)
        if term.sign == "=" and (own := self.labels.get(name)) is not None:
            return (func.lower(own) == value.lower()) | (own.is_(None) & found)
        return found

    def _owned(self, ids: Any) -> Condition:
        return self.owner.in_(ids.correlate(None))


# PostgreSQL fails on a cast of any other text.
_LABEL_AS_NUMBER = case(
    (LabelRow.value.regexp_match(r"^-?[0-9]{1,30}(\.[0-9]{1,30})?$"), cast(LabelRow.value, Double))
)


def parse(text: str) -> list[Term]:
    terms = [Term()]
    for token in _TOKEN.finditer(text):
        if token["sign"] or token["mark"]:
            terms.append(Term(token["name"] or "", token["sign"] or token["mark"].strip(",")))
        elif word := token[0] if token["quoted"] is None else token["quoted"]:
            terms[-1].words.append(word)
    # A condition that is still being typed, as "fill=", asks for nothing yet.
    terms = [term for term in terms if term.words]
    if sum(len(term.words) for term in terms) > MAX_WORDS:
        raise InputError(f"a search can have at most {MAX_WORDS} words")
    for term in terms:
        if term.sign not in ("", "#", "=") and _number(term.words[0]) is None:
            raise InputError(f"“{term.name}{term.sign}” needs a number, as in tune>0.28")
    return terms


def metric_name(shown: str) -> str:
    return _METRICS.get(shown, shown)


def holds(word: str, *columns: Any) -> Condition:
    """That one of the columns contains the word, in any letter case."""
    return or_(*(column.icontains(word, autoescape=True) for column in columns))


def job_shows(word: str) -> Condition:
    return holds(word, JobRow.name, JobRow.title, JobRow.state)


def _number(text: str) -> float | None:
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
