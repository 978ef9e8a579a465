"""What a job file may hold, as pydantic models. A section's keys are the options of the command it stands for."""

import os
from collections.abc import Collection
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from dmvf import options
from dmvf.errors import suggest
from dmvf.options import Option
from dmvf.workflows.jobs.document import Document, Place, name_of

T = TypeVar("T")

# In place of pydantic's messages, by its type of error.
_MESSAGES = {
    "missing": "{section} lacks {key}. Add it.",
    "model_type": "{key} needs lines of `key: value`.",
    "int_parsing": "{key} is {input!r}, which is not a whole number.",
    "float_parsing": "{key} is {input!r}, which is not a number.",
    "bool_parsing": "{key} is {input!r}. It must be true or false.",
    "too_short": "{key} has {actual_length} files. Name one.",
    "too_long": "{key} has {actual_length} files. Name one.",
    "unknown_key": "{key} has no key {name!r}. {advice}",
    "unknown_choice": "{key} cannot be {input!r}. {advice}",
    "value_error": "{error}",
    **dict.fromkeys(["string_type", "int_type", "float_type", "bool_type"], "{key} needs one value."),
}


def validate(document: Document, data: str | None, folder: str) -> dict[str, Any]:
    """Return the file's keys with their values parsed. The inputs' paths start at `data`, and others at `folder`."""
    method = document.content.get("method") if isinstance(document.content, dict) else None
    schema = _SCHEMAS.get(str(method), JobFile)
    try:
        job = schema.model_validate(document.content, context={"data": data or folder, "folder": folder})
    except ValidationError as invalid:
        raise document.error(*map(_describe, invalid.errors())) from None
    return job.model_dump(exclude_unset=True)


def _describe(error: ErrorDetails) -> tuple[Place, str]:
    place, context = error["loc"], error.get("ctx", {})
    words = {"key": name_of(place), "section": name_of(place[:-1]), "input": error["input"], "msg": error["msg"]}
    problem = _MESSAGES.get(error["type"], "{key}: {msg}.").format_map(words | context)
    return ((*place, context["name"]) if error["type"] == "unknown_key" else place), problem


# Values


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _require_choice(choices: Collection[str], text: str) -> str:
    if text not in choices:
        raise PydanticCustomError("unknown_choice", "not a choice", {"advice": suggest(text, choices)})
    return text


def _locate(start: str, path: str, info: ValidationInfo) -> str:
    """`start` names the folder in the context at which a relative path starts, so that a job runs from anywhere."""
    assert info.context is not None
    return path if "://" in path else os.path.abspath(os.path.join(info.context[start], os.path.expanduser(path)))


def _require_existing(path: str) -> str:
    if "://" not in path and not os.path.exists(path):
        raise ValueError(f"{path} does not exist. A relative path starts at the job file, or at --data.")
    return path


OneOrMore = Annotated[list[T], BeforeValidator(_as_list)]
JobPath = Annotated[str, AfterValidator(partial(_locate, "folder"))]
DataPath = Annotated[str, AfterValidator(partial(_locate, "data"))]
Existing = Annotated[T, AfterValidator(_require_existing)]


def _spell_null(value: Any) -> Any:
    return "none" if value is None else value


def _type_of(option: Option) -> Any:
    kind: Any = option.kind
    if option.choices:
        kind = Annotated[str, AfterValidator(partial(_require_choice, option.choices))]
    elif not isinstance(kind, type):  # A function of the text, whose result may be no text.
        kind = SerializeAsAny[Annotated[str, AfterValidator(option.kind)]]
    kind = Annotated[kind, BeforeValidator(_spell_null)]
    return OneOrMore[kind] if option.is_list else kind


# Sections


class Section(BaseModel):
    # A run needs the schema of one method only.
    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, entries: Any) -> Any:
        """`extra="forbid"` would refuse them too, but could not suggest a known one."""
        for name in entries if isinstance(entries, dict) else ():
            if name not in cls.model_fields:
                advice = suggest(name, cls.model_fields)
                raise PydanticCustomError("unknown_key", "not a key", {"name": name, "advice": advice})
        return entries


def _section(*keys: Option, **others: Any) -> Any:
    """Return a section with options that may be left out. `others`, as for `create_model`, go before them."""
    fields: dict[str, Any] = {option.name: (_type_of(option), None) for option in keys if option.name not in others}
    return create_model("Section", __base__=Section, **others, **fields)


def _path_or_section(source: Any) -> Any:
    return {"path": source} if isinstance(source, str) else source


Source: Any = Annotated[_section(*options.READING, path=(Existing[DataPath], ...)), BeforeValidator(_path_or_section)]
Sources: Any = Annotated[list[Source], Field(min_length=1), BeforeValidator(_as_list)]
OneSource: Any = Annotated[list[Source], Field(min_length=1, max_length=1), BeforeValidator(_as_list)]

_FORMAT = Option("format", str, "the kind of table to export", choices=("csv", "parquet"))

Report: Any = _section(options.TITLE)
Resources: Any = _section(
    *options.RESOURCES, *options.CLUSTER, work_dir=(JobPath, None), cluster=(Existing[JobPath], None)
)


class JobFile(Section):
    """What a job of any method holds. A section that is `false` becomes None.

    Each method's schema replaces the sections that are `Any` here.
    """

    method: Annotated[str, AfterValidator(partial(_require_choice, ("lce", "deepmvc")))]
    output: JobPath
    inputs: Any
    hold_out: Any = None
    fit: Any = None
    evaluate: Any = None
    export: Any = None
    report: Report | None = None
    resources: Resources | None = None

    @field_validator("hold_out", "fit", "evaluate", "export", "report", "resources", mode="before")
    @classmethod
    def _switch(cls, section: Any) -> Any:
        word = section.lower() if isinstance(section, str) else None
        if word in ("false", "no"):
            return None
        return {} if section is None or word in ("true", "yes") else section


def _job_file(inputs: Any, **sections: Any) -> type[JobFile]:
    fields: dict[str, Any] = {name: (section | None, None) for name, section in sections.items()}
    return create_model("JobFile", __base__=JobFile, inputs=(inputs, ...), **fields)


_SCHEMAS = {
    "lce": _job_file(
        inputs=_section(
            options.UNMATCHED,
            options.UNDIRECTED,
            content=(Sources, ...),
            interactions=(OneSource, None),
            graph=(OneSource, None),
            times=(OneSource, None),
            new=(Sources, None),
        ),
        hold_out=_section(*options.SPLITTING),
        fit=_section(*options.LCE),
        evaluate=_section(*options.SPLITTING, options.SCORED_LENGTH, options.NO_RIDGE),
        export=_section(*options.RECOMMENDING, _FORMAT),
    ),
    "deepmvc": _job_file(
        inputs=_section(options.UNMATCHED, views=(Sources, ...), labels=(OneSource, None), new=(Sources, None)),
        fit=_section(*options.DEEPMVC),
        evaluate=_section(),
        export=_section(_FORMAT),
    ),
}
