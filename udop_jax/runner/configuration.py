"""Builds a job from gin files and bindings, and finds their mistakes before anything runs."""

import ast
import contextlib
import copy
import dataclasses
import functools
import importlib
import os
import re
import sys
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gin
import pydantic

from udop_jax.errors import UdopError, first_line, unknown
from udop_jax.models.image_tokenizer import ImageTokenizerConfig
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig, VisionEncoderConfig
from udop_jax.runner.jobs import EvalJob, InferJob, InspectJob, Job, Stage, TrainJob
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.partitioning import PjitPartitioner
from udop_jax.runner.step import Loss

SHIPPED = Path(__file__).parent.parent / "gin"


_RUN_FILES: dict[type[Job], str] = {
    TrainJob: "runs/pretrain.gin",
    EvalJob: "runs/eval.gin",
    InferJob: "runs/infer.gin",
    InspectJob: "runs/inspect.gin",
}
_MODELS = (UdopConfig, LayoutLMv3Config, ImageTokenizerConfig)
_SETTINGS = (*_MODELS, VisionDecoderConfig, VisionEncoderConfig, AdamW, Loss, PjitPartitioner)
_CLASSES = {each.__name__: each for each in (*_RUN_FILES, *_SETTINGS)}

for _class in _CLASSES.values():
    gin.register(_class)


def parse_job[AnyJob: Job](
    kind: type[AnyJob],
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    search_paths: Sequence[str] = (),
) -> AnyJob:
    """Reads the defaults, the files and then the bindings.

    Files are looked for from the working folder, then `search_paths`, then among the shipped ones.
    """
    gin.clear_config()
    # gin's own calls only append, and its reader of packages logs an error for each place it tries.
    gin.config._LOCATION_PREFIXES[:] = ["", *search_paths, str(SHIPPED)]
    gin.config._FILE_READERS[:] = [(functools.partial(open, encoding="utf-8-sig"), os.path.isfile)]
    with _one_line_errors("the shipped gin files"):
        gin.parse_config_file(str(SHIPPED / "runs/defaults.gin"))
        default_macros = _macros()
        gin.parse_config_file(str(SHIPPED / _RUN_FILES[kind]))
    referenced = set()
    for file in files:
        with _one_line_errors(file):
            gin.parse_config_file(file)
        referenced |= _references()  # What refers to a file's own macro may be replaced later.
    for binding in bindings:
        with _one_line_errors(binding):
            gin.parse_config(_quoted(binding))
    referenced |= _references()
    for macro in _macros() - referenced - default_macros:
        raise unknown("macro", macro, referenced)
    job: AnyJob = _build(kind)
    for model in _MODELS if isinstance(job, TrainJob) and job.model is None else ():
        if gin.get_bindings(model):
            raise UdopError(f"{model.__name__}'s bindings need a model file, from models/")
    return job


def config_text() -> str:
    """The settings of the job parsed last, as a gin file."""
    return str(gin.config_str())


def _macros() -> set[str]:
    return set(re.findall(r"^(\w+) = ", gin.config_str(), re.MULTILINE))


def _references() -> set[str]:
    return set(re.findall(r"%(\w+)", gin.config_str()))


def _quoted(binding: str) -> str:
    """Lets `MODEL_DIR=/tmp/run` stand for `MODEL_DIR="/tmp/run"`, since shells eat quotes."""
    name, _, value = (part.strip() for part in binding.partition("="))
    try:
        ast.literal_eval(value)
    except (ValueError, SyntaxError):
        if value and value[0] not in "@%[({'\"":
            return f"{name} = {value!r}"
    return binding


@contextlib.contextmanager
def _one_line_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, SyntaxError, OSError, ImportError, tokenize.TokenError) as error:
        raise UdopError(f"{source}: {_cause(str(error))}") from error


def _cause(message: str) -> object:
    if found := re.search(r"Unable to open file: (.*?)\. Searched", message):
        shipped = (path.relative_to(SHIPPED).as_posix() for path in SHIPPED.glob("*/*.gin"))
        return unknown("gin file", found[1], shipped)
    if found := re.search(r"No configurable matching (?:reference )?'@?([^'(]+)", message):
        return unknown("configurable", found[1], _CLASSES)
    if found := re.search(r"'(?:\w+\.)*(\w+)' doesn't have a parameter named '(\w+)'", message):
        fields = dataclasses.fields(_CLASSES[found[1]]) if found[1] in _CLASSES else ()
        return unknown(f"parameter of {found[1]}:", found[2], (field.name for field in fields))
    return first_line(message)


def _build(cls: type) -> Any:
    """Makes a configurable, naming the macro behind any value that is missing or wrong."""
    values, names = {}, {}
    for field, value in gin.get_bindings(cls, resolve_references=False).items():
        names[field] = f"{cls.__name__}.{field}"
        while isinstance(value, gin.config.ConfigurableReference) and repr(value).startswith("%"):
            names[field] = repr(value)[1:] if repr(value) != "%gin.REQUIRED" else names[field]
            if repr(value)[1:] not in _macros():
                raise UdopError(f"{names[field]} is not set; give --gin.{names[field]}=...")
            value = gin.query_parameter(repr(value))
        is_reference = isinstance(value, gin.config.ConfigurableReference)
        values[field] = _build(value.configurable.wrapped) if is_reference else _resolved(value)
    try:
        return pydantic.TypeAdapter(cls).validate_python(values)
    except pydantic.ValidationError as error:
        raise _worded(error, values, names) from error


def _worded(
    error: pydantic.ValidationError, values: dict[str, Any], names: dict[str, str]
) -> UdopError:
    """One line, with the name that the user gave each field."""
    # Of a union's members, the one that got furthest is the one that was meant.
    first = max(error.errors(), key=lambda each: len(each["loc"]))
    cause, place = first["msg"].removeprefix("Value error, "), first["loc"]
    if not place:
        return UdopError(cause)
    name = names.get(str(place[0]), place[0])
    if first["type"] == "unexpected_keyword_argument":
        return unknown(f"key in {name}:", str(place[-1]), vars(Stage(steps=1)))
    if isinstance(value := values.get(str(place[0])), dict) and place[-1] in value:
        name = f"{name}[{place[-1]!r}]"
    # Where no member fits at all, each says what it would have taken.
    alike = [e for e in error.errors() if e["loc"][:-1] == place[:-1] == place[:1]]
    for other in (e for e in alike[1:] if e["input"] is first["input"]):
        cause += other["msg"].replace("Input should be", " or")
    return UdopError(f"{name}: {cause}, not {first['input']!r}")


def _resolved(value: Any) -> Any:
    """gin evaluates the macros inside a list or dictionary when it is copied."""
    with _one_line_errors(repr(value)):
        return copy.deepcopy(value)


def import_tasks(job: Job) -> None:
    """Imports the module that registers the user's own Tasks, if the job names one."""
    if job.task_module is None:
        return
    sys.path.append(str(Path.cwd()))  # As under `python -m`, which a console script lacks.
    try:
        importlib.import_module(job.task_module)
    except ModuleNotFoundError as error:
        raise UdopError(f"MIXTURE_OR_TASK_MODULE: {error}") from error
