"""What all models share: where a value was written, and leniency about how."""

from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from agentwatch.core import durations, sizes
from agentwatch.policy.language import slips
from agentwatch.policy.language.yaml_reader import YamlTable, YamlText, typed
from agentwatch.policy.mistakes import quote, suggest

T = TypeVar("T")


class Misplaced(ValueError):
    """A mistake that knows its own line better than its position in the model tells."""

    def __init__(self, value: object, message: str) -> None:
        super().__init__(message)
        self.where: str = getattr(value, "where", "")


def fold(word: Any) -> Any:
    """The words of the language may have any letter case, and `-` for `_`."""
    return word.strip().lower().replace("-", "_") if isinstance(word, str) else word


def as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def as_table(value: Any) -> Any:
    return {} if value is None else value


def placed(value: Any) -> Any:
    """A name that has nothing under it gets an empty mapping, which knows the name's line."""
    if not isinstance(value, YamlTable):
        return value
    filled = YamlTable(value)
    for name in (name for name, item in value.items() if item is None):
        filled[name] = YamlTable()
        filled[name].where = getattr(name, "where", "")
    return filled


def as_seconds(value: Any) -> Any:
    return durations.seconds(value.lower(), bare=True) if isinstance(value, str) else value


def as_bytes(value: Any) -> Any:
    return sizes.in_bytes(value) if isinstance(value, str) else value


Many = Annotated[list[T], BeforeValidator(as_list)]  # a lone value stands for a list of one
Word = Annotated[T, BeforeValidator(fold)]
Arguments = Annotated[dict[str, Any], BeforeValidator(lambda value: typed(as_table(value)))]
Name = Annotated[str, Field(min_length=1, max_length=256)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True, defer_build=True)

    # The field that a bare string fills, as `./docs` does for `{path: ./docs}`.
    shorthand: ClassVar[str | None] = None
    restricts: ClassVar[bool] = True  # so a slip in it is worth a warning

    where: SkipJsonSchema[str] = Field(default="", exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _read(cls, value: Any, info: ValidationInfo) -> Any:
        where = getattr(value, "where", "")
        if cls.shorthand and isinstance(value, str):
            return {cls.shorthand: value, "where": where}
        if value is None or (isinstance(value, YamlText) and value == "~"):
            return {}
        if not isinstance(value, dict):
            return value
        keys = {field.alias or name for name, field in cls.model_fields.items()} - {"where"}
        found = {}
        for key, item in value.items():
            word = fold(key)
            if word not in keys:
                if item is None and cls.shorthand and len(value) == 1:
                    raise Misplaced(key, f'put quotes around "{{{key}}}"')
                raise Misplaced(key, f"unknown key {quote(key)}; {suggest(str(key), keys)}")
            if word in found:
                raise Misplaced(key, f"duplicate key {quote(key)}; join them")
            if item is None and word == cls.shorthand:
                raise Misplaced(key, f'`{key}` has no value; for an argument, quote "{{{key}}}"')
            found[word] = item
            if info.context is not None and cls.restricts:  # the list of warnings
                info.context.extend(slips.of_key(key, word, item))
        return {**found, "where": where}

    @model_serializer(mode="wrap")
    def _write(self, handler: SerializerFunctionWrapHandler) -> Any:
        data = handler(self)
        if self.shorthand in data:  # first, as people write it
            data = {self.shorthand: data[self.shorthand], **data}
        return data[self.shorthand] if list(data) == [self.shorthand] else data
