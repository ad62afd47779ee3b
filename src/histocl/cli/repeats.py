"""An option that takes one value is refused if it is given two, since one would be lost."""

import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from histocl.base.errors import UsageError


class OnceCommand(TyperCommand):
    """Parses its arguments once more beforehand, as if every option could be repeated."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        gathering = copy.copy(self)
        gathering.params = [copy.copy(parameter) for parameter in self.params]
        options = (p for p in gathering.params if isinstance(p, TyperOption))
        single = [option for option in options if not (option.multiple or option.is_flag)]
        for option in single:
            option.multiple = True
        given = gathering.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            if len(values := list(dict.fromkeys(given.get(option.name or "", [])))) > 1:
                raise UsageError(
                    f"{option.opts[0]} is given twice, as {values[0]} and {values[1]}, but it takes"
                    " one value. Keep one."
                )
        return super().parse_args(ctx, args)
