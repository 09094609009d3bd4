"""Read and check a population model: a continuous-time Markov chain on counts of species."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from npm_monitor.expressions import expressions
from npm_monitor.expressions.expressions import Node
from npm_monitor.io.documents import Entry
from npm_monitor.model import names
from npm_monitor.model.spec import Parameter

MAX_EVENTS = 10_000_000  # per run; the default of `max_events`
_MAX_COUNT = 10**15  # float64 represents integers exactly up to 9e15
_DECLARATION_KEYS = ("species", "constants", "parameters", "define")


@dataclass(frozen=True)
class Reaction:
    name: str
    change: Mapping[str, int]
    rate: Node


@dataclass(frozen=True)
class Population:
    name: str
    source: str  # the file's path, for error messages
    species: Mapping[str, int]  # with their counts at time 0
    parameters: Mapping[str, Parameter]
    scope: Mapping[str, Node]  # the expression of each declared name
    reactions: tuple[Reaction, ...]
    max_events: int


def parse_population(document: Entry) -> Population:
    document.reject_unknown_keys("name", *_DECLARATION_KEYS, "reactions", "max_events")
    names.check_names(*(document[key] for key in _DECLARATION_KEYS))
    constants = names.parse_constants(document["constants"])
    parameters = names.parse_parameters(document["parameters"], constants)
    species = {
        name: _parse_integer(entry, constants, 0, _MAX_COUNT)
        for name, entry in document["species"].items()
    }
    if not species:
        document["species"].fail("give each species with its starting count, as in {S: 95, I: 5}")
    scope = constants | {name: expressions.create_name(name) for name in (*species, *parameters)}
    scope = names.parse_definitions(document["define"], scope)

    reaction_entries = list(document["reactions"].items())
    if not 1 <= len(reaction_entries) <= names.MAX_NAMES:
        document["reactions"].fail(f"give between 1 and {names.MAX_NAMES} reactions")
    reactions = []
    for name, entry in reaction_entries:
        changes = (
            entry.reject_unknown_keys("change", "rate")["change"]
            .reject_unknown_keys(*species)
            .items()
        )
        change = {key: _parse_integer(step, constants, -(10**6), 10**6) for key, step in changes}
        if not change:
            entry["change"].fail("give the reaction's change of each count, as in {S: -1, I: 1}")
        reactions.append(Reaction(name, change, entry["rate"].as_expression(scope)))
    return Population(
        name=document["name"].default(Path(document.source).stem).as_text(),
        source=document.source,
        species=species,
        parameters=parameters,
        scope=scope,
        reactions=tuple(reactions),
        max_events=_parse_integer(document["max_events"].default(MAX_EVENTS), constants, 1, 10**9),
    )


def _parse_integer(entry: Entry, constants: Mapping[str, Node], low: int, high: int) -> int:
    value = entry.as_number(constants)
    if not (value.is_integer() and low <= value <= high):
        entry.fail(f"expected an integer from {low:,} to {high:,}, not {value:g}")
    return int(value)
