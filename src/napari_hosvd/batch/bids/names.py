"""BIDS file names. The entities, their formats and their order come from the BIDS schema."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self


@cache
def get_schema() -> Any:
    from bidsschematools.schema import load_schema

    return load_schema()


@cache
def _get_entity_patterns() -> dict[str, str]:
    """Return the pattern of each entity's value, by key, in the order of a file name."""
    schema = get_schema()
    entities = (schema.objects.entities[name] for name in schema.rules.entities)
    return {entity.name: schema.objects.formats[entity.format].pattern for entity in entities}


@cache
def _get_name_pattern() -> re.Pattern[str]:
    pairs = "|".join(f"{key}-(?P<{key}>{value})" for key, value in _get_entity_patterns().items())
    return re.compile(rf"(?:(?:{pairs})_)*(?P<suffix>[0-9a-zA-Z]+)(?P<extension>\..+)")


@dataclass(frozen=True)
class BidsName:
    """A parsed file name, such as ``sub-01_echo-1_bold.nii.gz``. `str` formats it again."""

    entities: Mapping[str, str]
    suffix: str
    extension: str

    @classmethod
    def parse(cls, path: Path) -> Self | None:
        """Return None unless the name of `path` is BIDS entities, a suffix and an extension."""
        match = _get_name_pattern().fullmatch(path.name)
        if match is None:
            return None
        groups = {key: value for key, value in match.groupdict().items() if value is not None}
        suffix, extension = groups.pop("suffix"), groups.pop("extension")
        return cls(groups, suffix, extension)

    def replace_entities(self, **changes: str | None) -> Self:
        """Return a copy with these entities; None removes one."""
        entities = {key: value for key, value in {**self.entities, **changes}.items() if value}
        return replace(self, entities=entities)

    def applies_to(self, other: "BidsName") -> bool:
        """Return whether `other` has all these entities, as the inheritance principle requires."""
        return self.entities.items() <= other.entities.items()

    def __str__(self) -> str:
        keys = filter(self.entities.__contains__, _get_entity_patterns())
        pairs = (f"{key}-{self.entities[key]}" for key in keys)
        return "_".join([*pairs, self.suffix]) + self.extension
