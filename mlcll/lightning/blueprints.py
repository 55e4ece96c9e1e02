"""Plain descriptions of simple networks and of mlcll's losses, so that a checkpoint rebuilds them with no pickle."""

import inspect
from typing import Any

from torch import nn

from mlcll import losses
from mlcll.core.errors import MlcllError

# All that a checkpoint can make. Each keeps its arguments as attributes of the same names.
_LAYERS = (nn.Linear, nn.Dropout, nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Flatten, nn.Identity)
_LOSSES = tuple(getattr(losses, name) for name in losses.__all__ if name != "UnbiasedRisk")
_BY_NAME = {kind.__name__: kind for kind in (*_LAYERS, *_LOSSES)}


def plain_settings(part: Any) -> dict[str, Any]:
    """A function's keywords, or the arguments that a module keeps as attributes, where they are numbers or words."""
    is_module = isinstance(part, nn.Module)
    try:
        parameters = inspect.signature(type(part) if is_module else part).parameters.values()
    except (TypeError, ValueError):
        return {}
    values = {own.name: getattr(part, own.name, None) if is_module else own.default for own in parameters}
    return {name: value for name, value in values.items() if type(value) in (bool, int, float, str)}


def describe(part: Any) -> dict[str, Any]:
    """Where it has no blueprint, just its name and its plain settings."""
    if type(part) is nn.Sequential and len(children := dict(part.named_children())) == len(part):
        return {"layers": {name: describe(child) for name, child in children.items()}}
    if type(part) not in _BY_NAME.values():
        made = getattr(part, "func", part)
        return plain_settings(part) | {"own": getattr(made, "__name__", type(made).__name__)}
    arguments = {name: getattr(part, name) for name in inspect.signature(type(part)).parameters if hasattr(part, name)}
    arguments = {
        name: value.item() if hasattr(value, "item") and name != "bias" else value for name, value in arguments.items()
    }
    return {"type": type(part).__name__} | arguments | ({"bias": part.bias is not None} if "bias" in arguments else {})


def build(blueprint: dict[str, Any], argument: str) -> nn.Module:
    if "own" in blueprint:
        raise MlcllError(f"a checkpoint holds no code, so it cannot make {blueprint['own']}; pass {argument}=...")
    if "layers" not in blueprint:
        return _BY_NAME[blueprint["type"]](**{name: value for name, value in blueprint.items() if name != "type"})
    network = nn.Sequential()
    for name, layer in blueprint["layers"].items():
        network.add_module(name, build(layer, argument))
    return network
