"""The names under which TRIDENT, STAMP, LazySlide and histocl record the same encoder."""

import re

_STAMP_HASHES = re.compile(r"(-[0-9a-f]{8})+$")  # of the weights' revision, and of STAMP's code

# Names that give other features from tool to tool. TRIDENT loads CHIEF's weights as ctranspath.
# LazySlide projects CONCH's and MUSK's output, and STAMP runs MUSK at several scales.
_BY_TOOL = {
    "ctranspath": {
        "trident": "chief-ctranspath",
        "stamp": "original-ctranspath",
        "lazyslide": "original-ctranspath",
    },
    "conch": {"stamp": "conch-v1", "lazyslide": "projected-conch"},
    "musk": {"trident": "plain-musk", "stamp": "multiscale-musk", "lazyslide": "projected-musk"},
}

# Our name, then the others', in lower case with hyphens.
_NAMES = {
    "uni": ("uni-v1", "mahmood-uni"),
    "uni2-h": ("uni-v2", "uni2", "mahmood-uni2"),
    "virchow": ("virchow-full",),
    "virchow2": ("virchow2-cls",),
    "h-optimus-0": ("hoptimus0",),
    "h-optimus-1": ("hoptimus1",),
    "h0-mini": ("h0mini",),
    "prov-gigapath": ("gigapath",),
    "midnight": ("midnight12k",),
    "phikon": (),
    "phikon-v2": ("phikonv2",),
    "hibou-b": (),
    "hibou-l": (),
    "plip": (),
    "chief-ctranspath": (),
    "conch-v1": ("mahmood-conch",),
    "conch-v15": ("conch1-5", "mahmood-conch1-5"),
}
_OURS = {name: ours for ours, others in _NAMES.items() for name in (ours, *others)}
_POOLING = {"virchow-full": "class-and-mean", "virchow2-cls": "class-token"}
_STAMP_POOLING = {"virchow": "class-token", "virchow2": "class-token"}


def with_tool(recorded: str, tool: str) -> str:
    """Such as ``conch (STAMP)``, where the name alone does not tell which features are meant."""
    return (
        f"{recorded} ({tool})" if tool.lower() in _BY_TOOL.get(recorded.lower(), ()) else recorded
    )


def leaves_out_tool(bare: str | None, full: str | None) -> bool:
    """Whether ``bare`` is ``full`` without its tool, as models of histocl 0.2 recorded it."""
    name = (bare or "").casefold()
    return name in _BY_TOOL and (full or "").casefold().startswith(f"{name} (")


def identify(recorded: str) -> tuple[str, str | None]:
    """One name for the weights, whichever tool recorded them; and the pooling, if the name tells.

    ``uni=FOLDER`` is ``uni``. A name that is not known here only loses its case.
    """
    spelt = recorded.casefold().partition("=")[0].replace("_", "-")
    name = _STAMP_HASHES.sub("", spelt)
    bare, _, tool = name.removesuffix(")").partition(" (")
    if meant := _BY_TOOL.get(bare, {}).get("stamp" if name != spelt else tool):
        return meant, None
    if name not in _OURS:
        return recorded.casefold().partition("=")[0], None
    return _OURS[name], _POOLING.get(name) or (_STAMP_POOLING.get(name) if name != spelt else None)
