"""The settings of every method, so that each keeps its options while another is selected."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from napari_hosvd.methods import METHODS, get_method, list_ignored_options
from napari_hosvd.settings import Settings
from napari_hosvd.typing import Ranks


def _create_defaults() -> dict[str, Settings]:
    return {name: Settings(method=name) for name in METHODS}


@dataclass(frozen=True)
class MethodSettings:
    """One `Settings` per registered method, and the name of the selected one."""

    by_method: Mapping[str, Settings] = field(default_factory=_create_defaults)
    selected_method: str = Settings.method

    @property
    def selected(self) -> Settings:
        return self.by_method[self.selected_method]

    def list_ranks(self) -> list[Ranks]:
        """Return the explicit ranks of every method that has them."""
        return [settings.ranks for settings in self.by_method.values() if settings.ranks]

    def apply_changes(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy in which each change applies to every method that reads it.

        A method that `changes` names must read all of them.
        """
        selected_method = get_method(changes.get("method", self.selected_method)).name
        by_method = {}
        for name, settings in self.by_method.items():
            is_named = name == changes.get("method")
            excluded = [] if is_named else ["method", *list_ignored_options(name)]
            by_method[name] = settings.replace(
                **{key: value for key, value in changes.items() if key not in excluded}
            )
        return type(self)(by_method, selected_method)
