"""A Numba type for one SIMD register of float32, with arithmetic.

A row of labels is too short for LLVM to vectorise a loop over it, and it would leave `exp` scalar. In what follows,
a number may stand wherever a vector does, and an array is a C-ordered float32 matrix.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils, codegen
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among a call's arguments
_CHOSEN_FEATURES = vars(config)["CPU_FEATURES"]
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
# Without AVX-512, eight lanes are one AVX register or two of NEON.
LANES = 16 if "+avx512f" in _FEATURES else 8

_INTEGER = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(_INTEGER, LANES)
_MANTISSA_BITS = 23


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


_VECTOR = _Vector()
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _widened(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    def widen(kind: Any, value: Any) -> Any:
        number = context.cast(builder, value, kind, types.float32)
        first = builder.insert_element(_FLOATS(ir.Undefined), number, _INTEGER(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return [value if kind == _VECTOR else widen(kind, value) for kind, value in zip(kinds, values, strict=True)]


def _on_vectors(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, call, values: emit(builder, *_widened(context, builder, call.args, values))


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    # "contract" fuses a product with a sum and allows nothing else, so NaN and infinity still show divergence.
    emit = _on_vectors(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(emit)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)


def _address(context: Any, builder: Any, call: Any, values: Any) -> Any:
    array = context.make_array(call.args[0])(context, builder, values[0])
    place = [context.cast(builder, values[axis], call.args[axis], types.intp) for axis in (1, 2)]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, call.args[0], array, place), _FLOATS.as_pointer())


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + LANES]"""
    return _VECTOR(array, row, column), lambda *site: site[1].load(_address(*site), align=4)


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """array[row, column : column + LANES] = value"""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> None:
        (vector,) = _widened(context, builder, call.args[3:], values[3:])
        builder.store(vector, _address(context, builder, call, values), align=4)

    return types.void(array, row, column, value), emit


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """The number in every lane."""
    return _VECTOR(number), _on_vectors(lambda builder, vector: vector)


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`. A NaN is not less, and nothing is less than it."""
    emit = _on_vectors(lambda builder, a, b, *choices: builder.select(builder.fcmp_ordered("<", a, b), *choices))
    return _VECTOR(a, b, then, otherwise), emit


@intrinsic
def low_bits_as_exponent(typing: Any, vector: Any) -> Any:
    """The floats whose biased exponent is the lowest bits of each lane: powers of two."""

    def emit(builder: Any, floats: Any) -> Any:
        shifted = builder.shl(builder.bitcast(floats, _INTEGERS), _INTEGERS([_MANTISSA_BITS] * LANES))
        return builder.bitcast(shifted, _FLOATS)

    return _VECTOR(vector), _on_vectors(emit)


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for power in range(LANES.bit_length() - 1):
            partners = _INTEGERS([lane ^ (1 << power) for lane in range(LANES)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, _INTEGER(0))

    return intrinsic(lambda typing, vector: (types.float32(vector), _on_vectors(emit)))


total = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
least = _across_lanes(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
