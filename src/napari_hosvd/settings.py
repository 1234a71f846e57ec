"""The denoising settings and their defaults, shared by the API, the widgets and the command."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from napari_hosvd.errors import InputError
from napari_hosvd.methods import ONE_STEP, RANK_GOALS, MethodSpec, get_method, list_ignored_options
from napari_hosvd.typing import Ranks
from napari_hosvd.validation import check_choice, check_integer, check_number, convert_ranks

NOISE_MODELS = ("auto", "gaussian", "rician")

DEVICE = "auto"
NOISE = "auto"
STRENGTH = 1.0
WAVELET = "db6"
NOISE_LEVEL = 0.1
SEED = 0


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One denoising request.

    The fields are the parameters of `denoise` and `denoise_patches`. An option that `method` does
    not read must keep its default.

    Examples
    --------
    >>> nh.Settings(ranks=(5, 5, 5)).replace(method="patch").ranks is None
    True
    """

    method: str = ONE_STEP.name
    ranks: Ranks | None = None
    compression: float | None = None
    max_error: float | None = None
    sigma: float | None = None
    noise: str = NOISE
    coil_count: int | None = None
    preserve_noise_floor: bool = False
    repair_slices: bool = False
    strength: float = STRENGTH
    device: str = DEVICE

    def __post_init__(self) -> None:
        check_choice("noise model", self.noise, NOISE_MODELS)
        check_number("strength", self.strength)
        if not isinstance(self.device, str):
            raise InputError(f"The device must be a name such as 'cpu', not {self.device!r}.")
        if self.ranks is not None:
            object.__setattr__(self, "ranks", convert_ranks(self.ranks))
        for name, value, minimum in (
            ("compression ratio", self.compression, 1),
            ("target error", self.max_error, 0),
            ("noise level sigma", self.sigma, 0),
        ):
            if value is not None:
                check_number(name, value, minimum)
        if self.coil_count is not None:
            check_integer("coil_count", self.coil_count, 1)
            if self.noise == "gaussian":
                raise InputError("coil_count describes magnitude noise, but noise is 'gaussian'.")
        for name in ("preserve_noise_floor", "repair_slices"):
            if (flag := getattr(self, name)) not in (True, False):
                raise InputError(f"{name} must be True or False, not {flag!r}.")
            object.__setattr__(self, name, bool(flag))
        if len(given := self.list_rank_goals()) > 1:
            raise InputError(
                f"ranks, compression and max_error are mutually exclusive; got {', '.join(given)}."
            )
        for name in list_ignored_options(self.method):
            if (value := getattr(self, name)) != getattr(type(self), name):
                raise InputError(f"{name}={value!r} does not apply to method {self.method!r}.")

    @property
    def method_spec(self) -> MethodSpec:
        return get_method(self.method)

    def list_rank_goals(self) -> list[str]:
        """Return the names of the fields that determine the ranks; none if they are automatic."""
        return [name for name in RANK_GOALS if getattr(self, name) is not None]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with `changes`.

        A new rank goal replaces the old one, and a new method resets the options that it ignores.
        """
        self._check_names(changes)
        dropped = list_ignored_options(changes.get("method", self.method))
        if changes.keys() & RANK_GOALS:
            dropped += RANK_GOALS
        retained = {name: value for name, value in self.to_dict().items() if name not in dropped}
        return type(self)(**retained | changes)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Read stored settings, which may also hold the options of other methods."""
        cls._check_names(values)
        ignored = list_ignored_options(values.get("method", cls.method))
        return cls(**{name: value for name, value in values.items() if name not in ignored})

    @classmethod
    def _check_names(cls, values: Mapping[str, Any]) -> None:
        for name in values:
            check_choice("name of a setting", name, [field.name for field in fields(cls)])
