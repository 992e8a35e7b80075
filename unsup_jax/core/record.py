"""The immutable pytree that every model, result and config derives from."""

import dataclasses
from typing import Any, ClassVar, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field that sets a shape or picks code, and so is never traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Record:
    """A frozen dataclass registered as a pytree.

    `class Model(Record, saved_as="kmeans.Model")` also makes it saveable. That name goes into
    files, so it never changes; it starts with the module of this package that defines the class.
    """

    saveable: ClassVar[dict[str, type["Record"]]] = {}
    saved_as: ClassVar[str | None] = None

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        jax.tree_util.register_dataclass(cls)
        cls.saved_as = saved_as
        if saved_as:
            Record.saveable[saved_as] = cls

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
