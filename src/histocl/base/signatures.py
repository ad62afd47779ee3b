"""A long signature is written once, and other functions take it over."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

Fields = ParamSpec("Fields")
Options = TypeVar("Options")
Owner = TypeVar("Owner")
Result = TypeVar("Result")


def takes_fields_of(
    record: Callable[Fields, Options],
) -> Callable[[Callable[[Owner, Options], Result]], Callable[Concatenate[Owner, Fields], Result]]:
    """Give a method the fields of a record as its arguments. It receives them as one record."""

    def decorate(
        method: Callable[[Owner, Options], Result],
    ) -> Callable[Concatenate[Owner, Fields], Result]:
        @wraps(method)
        def wrapper(owner: Owner, /, *args: Fields.args, **kwargs: Fields.kwargs) -> Result:
            return method(owner, record(*args, **kwargs))

        own = inspect.signature(method)
        first, fields = next(iter(own.parameters.values())), inspect.signature(record).parameters
        return with_signature(wrapper, own.replace(parameters=[first, *fields.values()]))

    return decorate


def with_signature(function: Any, signature: inspect.Signature) -> Any:
    """The function, which now shows this signature to `help`, to notebooks and to Typer."""
    function.__signature__ = signature
    function.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return function


def on_folder(
    open_model: Callable[..., Owner], method: Callable[Concatenate[Owner, Fields], Result]
) -> Callable[..., Result]:
    """A method as a function, which takes the model's folder first and opens it for one call."""
    _, *own = inspect.signature(method).parameters.values()
    folder, *hardware = inspect.signature(open_model).parameters.values()

    @wraps(method)
    def function(model: Any, *args: Any, **kwargs: Any) -> Result:
        chosen = {each.name: kwargs.pop(each.name) for each in hardware if each.name in kwargs}
        return method(open_model(model, **chosen), *args, **kwargs)

    parameters = [folder, *own, *hardware]
    return with_signature(function, inspect.signature(method).replace(parameters=parameters))
