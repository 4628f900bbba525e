"""The base of every parameter class: validation, `path`, and a JSON form that keeps subclasses."""

import difflib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from . import porting
from .errors import InputError, SettingError, suggest
from .loading import reference, resolve

TAG = "type"
_classes: dict[str, type["Parameters"]] = {}
_homes: dict[type, ModuleType | None] = {}  # two presets may have one file name, and so one module name

# Redeclaring a field drops its constraints, so they live in reusable types.
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Unbounded = Annotated[float, Field(allow_inf_nan=True, ge=float("-inf"))]
"""A float that may be infinite, but not NaN."""
Reference = Annotated[str, BeforeValidator(lambda value: reference(value) if callable(value) else value)]
"""A class or function, or the `module:Name` string under which it is kept. Read it with `loading.resolve`."""


class Parameters(BaseModel):
    """Settings of one component. Keywords and assignments are both validated."""

    model_config = ConfigDict(
        extra="forbid",
        validate_assignment=True,
        validate_default=True,
        allow_inf_nan=False,
        ser_json_inf_nan="strings",
        polymorphic_serialization=True,
        defer_build=True,
        protected_namespaces=(),
    )

    path: ClassVar[str] = ""
    """The component: `package.module:Name`, `file.py:Name`, or `Name` in the file that declares the path."""
    positional: ClassVar[bool] = False
    """Whether fields may be given by position, as in `Dense(64)`."""
    elsewhere: ClassVar[dict[str, str]] = {}
    """Names that users may try here, each with a sentence on what to write instead."""

    def __init__(self, /, *args: Any, **settings: Any) -> None:
        fields = list(type(self).model_fields) if self.positional else []
        if len(args) > len(fields) or settings.keys() & fields[: len(args)]:
            raise SettingError(self, "", f"takes {len(fields)} settings by position. Give each once, by keyword.")
        if TAG in settings:
            raise SettingError(self, TAG, "no such setting. Read a saved tree with `model_validate`.")
        with self._explaining():
            super().__init__(**dict(zip(fields, args, strict=False)), **settings)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in type(self).__class_vars__:
            raise SettingError(self, name, "belongs to the class. Set it in a subclass.")
        with self._explaining():
            super().__setattr__(name, value)
        if type(value) in (list, dict) and name in vars(self) and vars(self)[name] == value:
            vars(self)[name] = value  # pydantic keeps a copy, which later edits of the user's list would miss

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        """Without a subclass's own constructor, which would put its defaults over these."""
        made = cls.__new__(cls)
        Parameters.__init__(made, **settings)
        return made

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "path" in cls.model_fields:
            raise InputError(f"{cls.__name__}.path must not be a setting. Write `path = ...` with no annotation.")
        _classes[cls.tag()] = cls
        _homes[cls] = sys.modules.get(cls.__module__)

    @classmethod
    def tag(cls) -> str:
        """The name of this class in JSON."""
        built_in = cls.__module__.startswith("coach_lite.")
        return cls.__name__ if built_in else f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def subclass(cls, tag: str) -> type[Self]:
        """The class with this tag. No user module is imported, so reading a tree runs nobody's code."""
        if tag in porting.CLASSES:
            raise InputError(f"the class {tag!r} is unknown. {porting.CLASSES[tag]}")
        found = _classes.get(tag) or getattr(sys.modules["coach_lite"], tag, None)
        if found is None:
            near = difflib.get_close_matches(tag, dir(sys.modules["coach_lite"]), n=1, cutoff=0.8)
            fix = f"Did you mean {near[0]!r}?" if near else "Load the preset that defines it first."
            raise InputError(f"the class {tag!r} is unknown. {fix}")
        if not (isinstance(found, type) and issubclass(found, cls)):
            raise InputError(f"{tag} is not a kind of {cls.__name__}")
        return found

    @pydantic.model_serializer(mode="wrap")
    def _add_tag(self, dump: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {TAG: self.tag(), **dump(self)}

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _follow_tag(cls, value: Any, validate: pydantic.ValidatorFunctionWrapHandler, info: Any) -> Any:
        if isinstance(value, dict) and TAG in value:
            return cls.subclass(value[TAG])._from_settings({name: item for name, item in value.items() if name != TAG})
        return validate(value)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _refuse_lookalikes(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and not any(word in str(annotation) for word in ("bool", "Any")):
            raise ValueError("Input should not be True or False")
        holds_parameters = isinstance(annotation, type) and issubclass(annotation, Parameters)
        if holds_parameters and isinstance(value, dict) and TAG not in value:
            raise ValueError("Input should be a parameter object, since a dict does not say which class is meant")
        return value

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn pydantic's report into a line that names the setting, the cause and the fix."""
        try:
            yield
        except ValidationError as report:
            # Of the members of a union, the one that got deepest is the one that the user meant.
            problem = max(report.errors(), key=lambda error: (error["type"] == "extra_forbidden", len(error["loc"])))
            field = str(problem["loc"][0]) if problem["loc"] else ""
            if problem["type"] in ("extra_forbidden", "no_such_attribute"):
                raise self.no_such_setting(field) from None
            if problem["type"] == "missing":
                reason = "must be given."
            elif isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
                reason = str(cause)
            else:
                reason = f"{problem['msg'].removeprefix('Value error, ')}, but got {problem['input']!r:.80}."
            raise SettingError(self, field, reason) from None

    def component(self) -> Any:
        """The class that `path` names."""
        declarer = next(cls for cls in type(self).__mro__ if "path" in vars(cls))
        if not self.path:
            raise self.error("path", f"{type(self).__name__} names no component. Use a subclass, or set `path`.")
        try:
            return resolve(self.path, _homes.get(declarer))
        except InputError as error:
            raise self.error("path", f"{self.path!r} does not resolve: {error}") from error

    def build(self, *context: Any, **named_context: Any) -> Any:
        """Make the component. It receives these parameters, then whatever its owner knows and it needs."""
        component = self.component()
        try:
            return component(self, *context, **named_context)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            wanted = ", ".join(["params", *(type(item).__name__ for item in context), *named_context])
            raise self.error("path", f"{error}. Its constructor is called with ({wanted}).") from None

    def error(self, field: str, reason: str) -> SettingError:
        return SettingError(self, field, reason)

    def no_such_setting(self, name: str) -> SettingError:
        advice = self.elsewhere.get(name) or porting.SETTINGS.get(name) or suggest(name, type(self).model_fields)
        return self.error(name, f"no such setting. {advice}")

    def refuse_changed(self, *fields: str, because: str) -> None:
        """Refuse settings that were moved from their defaults but would have no effect."""
        for field in fields:
            if getattr(self, field) != type(self).model_fields[field].get_default(call_default_factory=True):
                raise self.error(field, f"has no effect, because {because}. Leave it at its default.")

    def walk(self, location: str = "") -> Iterator[tuple[str, "Parameters"]]:
        """This object and every parameter object below it, each with its dotted path."""
        yield location, self
        for name, value in self:
            yield from _walk(value, f"{location}.{name}".lstrip("."))

    @contextmanager
    def naming_settings(self) -> Iterator[None]:
        """Give a `SettingError` from within the block its dotted path in this tree."""
        try:
            yield
        except SettingError as error:
            error.location = next((path for path, node in self.walk() if node is error.owner), error.location)
            raise

    def revalidated(self) -> Self:
        """A deep copy that shares nothing, validated again: edits inside lists and dicts skip validation."""
        settings = {name: _revalidated(value) for name, value in self}
        try:
            return self._from_settings(settings)
        except SettingError as error:
            error.owner = self
            raise


def _walk(value: Any, location: str) -> Iterator[tuple[str, Parameters]]:
    if isinstance(value, Parameters):
        yield from value.walk(location)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, f"{location}.{key}")


def _revalidated(value: Any) -> Any:
    if isinstance(value, Parameters):
        return value.revalidated()
    if type(value) is dict:
        return {key: _revalidated(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_revalidated, value))
    return value
