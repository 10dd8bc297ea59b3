"""Rewrite a tool or a prompt for a view, so that its help and schema say what the rules allow."""

from collections.abc import Collection, Sequence
from typing import Any

from ninep_mcp.config.records import Rule
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.keys import PROMPTS
from ninep_mcp.hub.policy.requirements import describe
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.schema.shape import Shape


class _Rewritten(Entry, kw_only=True):
    original: Entry
    filled_in: set[str]  # the arguments that rules set

    @property
    def canonical(self) -> bytes:
        return self.original.canonical

    def schema_for_words(self) -> object:
        """It still has what the rules set, so that giving one of those is refused by its rule."""
        schema = self.original.schema_for_words()
        for part in Shape(schema).parts:
            _drop_required(part, self.filled_in)
        return schema


def with_rules(original: Entry, rules: Sequence[Rule], *, waits: bool) -> Entry:
    fields, filled_in = original.fields(), {name for rule in rules for name, _ in rule.set}
    _rewrite_schema(Shape(fields.get("inputSchema")), rules, filled_in)
    if original.kind == PROMPTS:
        del fields["inputSchema"]
        if isinstance(given := fields.get("arguments"), list):
            fields["arguments"] = [it for it in given if isinstance(it, dict) and str(it.get("name")) not in filled_in]
    if said := sentences(rules, waits=waits):
        _add_to_description(fields, "\n- ".join(["In this view:", *said]))
    return rewritten(original, jsontext.dumps(fields), filled_in)


def rewritten(original: Entry, raw: bytes, filled_in: Collection[str] = ()) -> Entry:
    """Return an entry as a view is shown it. Pins, and the types and defaults of words, still go by the original."""
    entry = _Rewritten(original.kind, raw, original=original, filled_in=set(filled_in))
    entry.required = original.required  # so that set does not make a tool run when .call is read
    return entry


def own_name(entry: Entry) -> str:
    return own_name(entry.original) if isinstance(entry, _Rewritten) else entry.name


def sentences(rules: Sequence[Rule], *, waits: bool = False) -> list[str]:
    """Return what a caller needs to know of some rules. waits says that the view itself asks for approval."""
    said = [describe(need) for rule in rules for need in rule.require]
    said += [f"calls are limited to {rule.rate.text}" for rule in rules if rule.rate]
    if waits or any(rule.approve and not rule.unless for rule in rules):
        return [*said, "each call waits for the owner's approval"]
    spared = [describe(need) for rule in rules if rule.unless for need in rule.unless.require]
    return said + [f"to run without waiting for the owner's approval, {each}" for each in spared]


def _rewrite_schema(shape: Shape, rules: Sequence[Rule], filled_in: set[str]) -> None:
    needs = [need for rule in rules for need in rule.require if need.path[0] not in filled_in]
    for part in shape.parts:
        _drop_required(part, filled_in)
        if not isinstance(properties := part.get("properties"), dict):
            continue
        for name in filled_in:
            properties.pop(name, None)
        for need in needs:
            if isinstance(argument := properties.get(need.path[0]), dict):
                _add_to_description(argument, f"In this view, {describe(need)}.")
                if need.one_of and argument.get("type") == "string" and len(need.path) == 1:
                    argument["enum"] = [value for kind, value in need.one_of if kind is str]
                required = part["required"] if isinstance(part.get("required"), list) else []
                if not (need.optional or need.absent or need.path[0] in required):
                    part["required"] = [*required, need.path[0]]


def _drop_required(part: dict[str, Any], names: set[str]) -> None:
    if isinstance(part.get("required"), list):
        part["required"] = [name for name in part["required"] if str(name) not in names]


def _add_to_description(fields: dict[str, Any], text: str) -> None:
    before = fields.get("description")
    fields["description"] = f"{before}\n\n{text}" if isinstance(before, str) and before else text
