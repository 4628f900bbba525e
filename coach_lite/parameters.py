"""The base of every parameter class: validation, `path`, and a JSON form that keeps subclasses."""

import difflib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from types import ModuleType, NoneType
from typing import Annotated, Any, ClassVar, Self, get_args

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from . import coach_names, sb3_names, typed_json
from .errors import InputError, SettingError, suggest
from .references import reference, resolve
from .secrets.messages import redacted
from .secrets.settings import hidden
from .typed_json import TAG

_UNTYPED = "untyped"
classes_by_tag: dict[str, type["Parameters"]] = {}
_homes: dict[type, ModuleType | None] = {}  # two presets may have one file name, and so one module name

# Redeclaring a field drops its constraints, so they live in reusable types.
Count = Annotated[int, Field(ge=1)]
"""A setting that is a whole number, at least 1."""
Positive = Annotated[float, Field(gt=0)]
"""A setting that is greater than 0."""
NonNegative = Annotated[float, Field(ge=0)]
"""A setting that is 0 or greater."""
Fraction = Annotated[float, Field(ge=0, le=1)]
"""A setting from 0 to 1."""
Unbounded = Annotated[float, Field(allow_inf_nan=True, ge=float("-inf"))]
"""A float that may be infinite, but not NaN."""
Reference = Annotated[str, BeforeValidator(lambda value: reference(value) if callable(value) else value)]
"""A class or function, or the `module:Name` string under which it is kept. Read it with `references.resolve`."""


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
        if isinstance(present := vars(self).get(name), Parameters):
            value = present.replaced_by(value)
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
        classes_by_tag[cls.tag()] = cls
        _homes[cls] = sys.modules.get(cls.__module__)

    @classmethod
    def tag(cls) -> str:
        """The name of this class in JSON."""
        built_in = cls.__module__.startswith("coach_lite.")
        return cls.__name__ if built_in else f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def subclass(cls, tag: str) -> type[Self]:
        """The class with this tag. No user module is imported, so reading a tree runs nobody's code."""
        if tag in coach_names.CLASSES:
            raise InputError(f"the class {tag!r} is unknown. {coach_names.CLASSES[tag]}")
        found = classes_by_tag.get(tag) or getattr(sys.modules["coach_lite"], tag, None)
        if found is None:
            near = difflib.get_close_matches(tag, dir(sys.modules["coach_lite"]), n=1, cutoff=0.8)
            fix = f"Did you mean {near[0]!r}?" if near else "Load the preset that defines it first."
            raise InputError(f"the class {tag!r} is unknown. {fix}")
        if not (isinstance(found, type) and issubclass(found, cls)):
            raise InputError(f"{tag} is not a kind of {cls.__name__}")
        return found

    @pydantic.model_serializer(mode="wrap")
    def _add_tag(
        self, dump: pydantic.SerializerFunctionWrapHandler, info: pydantic.SerializationInfo
    ) -> dict[str, Any]:
        if not info.mode_is_json() or info.context is self or info.context == _UNTYPED or info.include or info.exclude:
            return {TAG: self.tag(), **dump(self)}
        return self._stored()

    def _stored(self) -> dict[str, Any]:
        return {TAG: self.tag()} | {name: self._stored_setting(name, value) for name, value in self}

    def _stored_setting(self, name: str, value: Any) -> Any:
        if typed_json.is_plain(value):
            return typed_json.encode(value)
        if _holds_only_parameters(value) and self._restores_types(name):
            return _map_parameters(value)
        with suppress(ValueError, TypeError):  # the form is simpler where the setting's declaration gives the type
            text = self.model_dump_json(include={name}, context=self, warnings=False)
            simple, trial = json.loads(text)[name], self.model_copy()
            type(self).__pydantic_validator__.validate_assignment(trial, name, decoded(simple))
            if _is_same(getattr(trial, name), value):
                return simple
        try:
            return typed_json.encode(value)
        except SettingError:
            raise
        except (InputError, RecursionError) as error:
            raise self.error(name, f"{str(error).rstrip('.')}.") from None

    @classmethod
    def _restores_types(cls, name: str) -> bool:
        """Whether the setting is declared here as parameter objects, which then need no trial."""
        return cls.__module__.startswith("coach_lite.") and "Any" not in str(cls.model_fields[name].annotation)

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _follow_tag(cls, value: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
        if isinstance(value, dict) and TAG in value:
            return cls._from_stored(value)
        return validate(value)

    @classmethod
    def _from_stored(cls, tree: dict[str, Any]) -> Self:
        return cls.subclass(tree[TAG])._from_settings({key: decoded(item) for key, item in tree.items() if key != TAG})

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _refuse_lookalikes(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and not any(word in str(annotation) for word in ("bool", "Any")):
            kinds = get_args(annotation)
            if kinds[1:] == (NoneType,) and _is_parameter_class(kinds[0]):
                raise ValueError(f"Input should be None, or an instance of {kinds[0].__name__}")
            raise ValueError("Input should not be True or False")
        if _is_parameter_class(annotation) and isinstance(value, dict) and TAG not in value:
            raise ValueError("Input should be a parameter object, since a dict does not say which class is meant")
        return value

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _read_like_default(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        default = cls.model_fields[str(info.field_name)].default
        return default.replaced_by(value) if isinstance(default, Parameters) else value

    def replaced_by(self, value: Any) -> Any:
        """What `value` means when it is given in the place of this object. A duration lends a number its unit."""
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
                reason = f"{problem['msg'].removeprefix('Value error, ')}, but got {_shown(problem):.80}."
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
        """An error for the caller to raise about `field`, or about the whole object if that is "".

        The user sees the setting's dotted path, followed by `reason`.
        """
        return SettingError(self, field, reason)

    def no_such_setting(self, name: str) -> SettingError:
        """An error for an unknown name, which says where that setting now is or suggests a similar one."""
        advice = self.elsewhere.get(name) or foreign_advice(name) or suggest(name, type(self).model_fields)
        return self.error(name, f"no such setting. {advice}")

    def refuse_changed(self, *fields: str, because: str) -> None:
        """Refuse settings that were moved from their defaults but would have no effect."""
        for field in fields:
            if getattr(self, field) != type(self).model_fields[field].get_default(call_default_factory=True):
                raise self.error(field, f"has no effect, because {because}. Leave it at its default.")

    def idle_settings(self) -> tuple[str, ...]:
        """The settings that are not in use at present. A short path finds nothing within them, if it has a choice."""
        return ()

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


def foreign_advice(name: str) -> str | None:
    """What to write in place of a setting of Coach or of Stable-Baselines3."""
    return coach_names.SETTINGS.get(name) or sb3_names.SETTINGS.get(name)


def is_number(value: Any) -> bool:
    """Whether it is a number of Python or NumPy. True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool)


def as_json(params: Parameters) -> dict[str, Any]:
    """The settings as JSON, from which each comes back with the same value and type. Secrets are still in it."""
    with params.naming_settings():
        return params._stored()


def as_untyped_json(params: Parameters) -> dict[str, Any]:
    """The settings as in runs of format 1, where a tuple became a list, a key a text, and an Enum its value."""
    tree: dict[str, Any] = json.loads(params.model_dump_json(context=_UNTYPED, fallback=repr))
    return tree


def with_types(value: Any) -> Any:
    """The value with each part that is in the stored form, such as {"$Path": "data"}, made into what it stands for."""
    if type(value) in (list, tuple):
        return type(value)(map(with_types, value))
    if type(value) is not dict or TAG in value:
        return value
    if any(str(key).startswith("$") for key in value):
        return decoded(value)
    return {key: with_types(item) for key, item in value.items()}


def home_of(kind: type) -> ModuleType | None:
    """The module that defined a parameter class, though another may have taken its name since."""
    return _homes.get(kind)


def decoded(stored: Any) -> Any:
    """The value of a JSON form, with any parameter objects in it."""
    return typed_json.decode(stored, Parameters._from_stored)


def _holds_only_parameters(value: Any) -> bool:
    if type(value) in (list, dict):
        return all(map(_holds_only_parameters, value.values() if type(value) is dict else value))
    return value is None or isinstance(value, Parameters)


def _map_parameters(value: Any) -> Any:
    if type(value) is dict:
        return {key: _map_parameters(item) for key, item in value.items()}
    return list(map(_map_parameters, value)) if type(value) is list else value and value._stored()


def _is_same(first: Any, second: Any) -> bool:
    """Equal in value and in type, at every depth."""
    try:
        return json.dumps(typed_json.encode(first)) == json.dumps(typed_json.encode(second))
    except InputError:  # a type that only its own declaration can write, such as a URL of pydantic's
        return type(first) is type(second) and bool(first == second)


def _shown(problem: Any) -> str:
    """The input that pydantic refused, without its secrets. They go first, since the text is then cut short."""
    with suppress(InputError, RecursionError):
        hidden(typed_json.encode(problem["input"]), next(map(str, reversed(problem["loc"])), ""))
        hidden(typed_json.encode(problem["input"]), next(map(str, problem["loc"]), ""))
    return redacted(repr(problem["input"]))


def _is_parameter_class(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Parameters)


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
