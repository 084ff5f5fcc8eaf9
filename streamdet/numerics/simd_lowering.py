"""Registers the vector types with numba and lowers the operations of `simd` to LLVM vector instructions.

Each `emit_*` function takes an IR builder and its operands, which have been converted to one vector type.
"""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

LANES = 8

Value = Any  # An llvmlite value, or a numba array structure.
Emitter = Callable[..., Value]
# "common" is the operands' type after promotion, and "element" that of the array which is read.
ReturnKind = Literal["common", "element", "float32", "float64", "mask", "scalar", "boolean", "none"]


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, element_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = ir.VectorType(element_type, LANES)


FLOAT64X8 = VectorType("Float64x8", ir.DoubleType())
FLOAT32X8 = VectorType("Float32x8", ir.FloatType())
MASK8 = VectorType("Mask8", ir.IntType(1))
_INT32 = ir.IntType(32)
_PREFETCH_FOR_READING = (0, 3, 1)  # a read, into every cache level, of data
register_model(VectorType)(
    lambda registry, numba_type: models.PrimitiveModel(registry, numba_type, numba_type.llvm_type)
)


def _create_constant(value: float, vector_type: Any = FLOAT64X8.llvm_type) -> Value:
    return vector_type([value] * LANES)


def _emit_shuffle(builder: Any, vector: Value, lane_indices: list[int]) -> Value:
    mask = ir.Constant(ir.VectorType(_INT32, len(lane_indices)), lane_indices)
    return builder.shuffle_vector(vector, vector, mask)


def _emit_broadcast(builder: Any, scalar: Value) -> Value:
    zeros = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    return _emit_shuffle(builder, builder.insert_element(zeros, scalar, _INT32(0)), [0] * LANES)


def _emit_cast(builder: Any, values: Value, target: Any) -> Value:
    """Convert between vector types. A mask is 1 where it is true, and a number is true unless it is 0."""
    if values.type == target:
        return values
    if values.type == MASK8.llvm_type:
        return builder.select(values, _create_constant(1.0, target), _create_constant(0.0, target))
    if target == MASK8.llvm_type:
        return builder.fcmp_unordered("!=", values, _create_constant(0.0, values.type))
    return builder.fpext(values, target) if target == FLOAT64X8.llvm_type else builder.fptrunc(values, target)


def _promote_types(operand_types: tuple[Any, ...]) -> VectorType:
    """As in numpy, scalars and masks do not widen a Float32x8."""
    return FLOAT32X8 if FLOAT32X8 in operand_types and FLOAT64X8 not in operand_types else FLOAT64X8


def _get_return_type(returns: ReturnKind, operand_types: tuple[Any, ...]) -> Any:
    if returns == "element":
        returns = "float32" if operand_types[0].dtype == types.float32 else "float64"
    return {
        "common": _promote_types(operand_types),
        "float32": FLOAT32X8,
        "float64": FLOAT64X8,
        "mask": MASK8,
        "scalar": types.float64,
        "boolean": types.boolean,
        "none": types.none,
    }[returns]


def _convert_operand(context: Any, builder: Any, numba_type: Any, value: Value, target: VectorType) -> Value:
    """Convert an array to its structure, an index tuple to a list of integers, and the rest to `target`."""
    if isinstance(numba_type, types.Array):
        return context.make_array(numba_type)(context, builder, value)
    if isinstance(numba_type, types.BaseTuple):
        items = zip(cgutils.unpack_tuple(builder, value), numba_type, strict=True)
        return [context.cast(builder, item, item_type, types.intp) for item, item_type in items]
    if isinstance(numba_type, VectorType):
        return _emit_cast(builder, value, target.llvm_type)
    scalar_type = types.float32 if target == FLOAT32X8 else types.float64
    return _emit_broadcast(builder, context.cast(builder, value, numba_type, scalar_type))


def _register_lowering(
    function: Any, emit: Emitter, overloads: list[tuple[type, ...]], returns: ReturnKind, mask_count: int = 0
) -> None:
    """Make kernels replace `function` with `emit` when its argument types match one of `overloads`.

    The first `mask_count` operands are masks, and take no part in promotion.
    """

    def infer_signature(_template: Any, argument_types: tuple[Any, ...], _keyword_types: Any) -> Any:
        for overload in overloads:
            if len(argument_types) == len(overload) and all(
                map(isinstance, argument_types, overload, strict=True)
            ):
                return templates.signature(
                    _get_return_type(returns, argument_types[mask_count:]), *argument_types
                )
        return None

    def lower_call(context: Any, builder: Any, signature: Any, arguments: list[Value]) -> Value:
        common_type = _promote_types(signature.args[mask_count:])
        operands = [
            _convert_operand(
                context, builder, numba_type, value, MASK8 if index < mask_count else common_type
            )
            for index, (numba_type, value) in enumerate(zip(signature.args, arguments, strict=True))
        ]
        result = emit(builder, *operands)
        if result is None:
            return context.get_dummy_value()
        if returns == "scalar":
            return builder.fpext(result, ir.DoubleType()) if common_type == FLOAT32X8 else result
        if returns == "boolean":
            return result
        return _emit_cast(builder, result, signature.return_type.llvm_type)

    template = type("Template", (templates.AbstractTemplate,), {"key": function, "generic": infer_signature})
    templates.infer_global(function, types.Function(template))
    for overload in overloads:
        lower_builtin(function, *overload)(lower_call)


def lowered_by[Function](
    emit: Emitter, returns: ReturnKind = "common", mask_count: int = 0
) -> Callable[[Function], Function]:
    """Return a decorator that makes kernels replace the decorated function with `emit`'s instructions."""

    def register_function(function: Function) -> Function:
        operand_count = len(inspect.signature(emit).parameters) - 1
        _register_lowering(function, emit, [(types.Type,) * operand_count], returns, mask_count)
        return function

    return register_function


def _emit_intrinsic_call(builder: Any, name: str, vector_type: Any, *operands: Value) -> Value:
    """Call the LLVM intrinsic `name`, with `{}` replaced by the suffix of `vector_type`."""
    suffix = f"v{LANES}{vector_type.element.intrinsic_name}"
    return_type = ir.VoidType() if "store" in name else vector_type
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, name.format(suffix))
    return builder.call(function, operands)


def _emit_vector_pointer(builder: Any, array: Value, index: list[Value]) -> tuple[Value, Any]:
    """Return a pointer to `array[index]` in a C-contiguous array, and the vector type stored there."""
    shape = cgutils.unpack_tuple(builder, array.shape)
    offset = index[0]
    for extent, axis_index in zip(shape[1:], index[1:], strict=True):
        offset = builder.add(builder.mul(offset, extent), axis_index)
    stored_type = ir.VectorType(array.data.type.pointee, LANES)
    return builder.bitcast(builder.gep(array.data, [offset]), stored_type.as_pointer()), stored_type


def _emit_row_mask(builder: Any, array: Value, index: list[Value]) -> Value:
    """Return the mask of the lanes from `index` on that lie within the array's row."""
    row_length = cgutils.unpack_tuple(builder, array.shape)[-1]
    remaining_count = _emit_broadcast(builder, builder.trunc(builder.sub(row_length, index[-1]), _INT32))
    return builder.icmp_signed("<", ir.Constant(remaining_count.type, list(range(LANES))), remaining_count)


def emit_identity(_builder: Any, values: Value) -> Value:
    return values


def emit_load(builder: Any, array: Value, index: list[Value]) -> Value:
    pointer, stored_type = _emit_vector_pointer(builder, array, index)
    return builder.load(pointer, align=1, typ=stored_type)


def emit_masked_load(builder: Any, array: Value, index: list[Value]) -> Value:
    pointer, stored_type = _emit_vector_pointer(builder, array, index)
    mask = _emit_row_mask(builder, array, index)
    padding = _create_constant(0.0, stored_type)
    return _emit_intrinsic_call(
        builder, "llvm.masked.load.{}.p0", stored_type, pointer, _INT32(1), mask, padding
    )


def _load_indices(builder: Any, indices: Value) -> list[Value]:
    pointers = [builder.gep(indices.data, [_INT32(lane)]) for lane in range(LANES)]
    return [builder.load(pointer, typ=indices.data.type.pointee) for pointer in pointers]


def emit_gather(builder: Any, array: Value, indices: Value) -> Value:
    element_type = array.data.type.pointee
    values = ir.Constant(ir.VectorType(element_type, LANES), None)
    for lane, index in enumerate(_load_indices(builder, indices)):
        value = builder.load(builder.gep(array.data, [index]), typ=element_type)
        values = builder.insert_element(values, value, _INT32(lane))
    return values


def emit_store(builder: Any, array: Value, index: list[Value], values: Value) -> None:
    pointer, stored_type = _emit_vector_pointer(builder, array, index)
    # Without the fence, LLVM makes the store of a select a masked store, which is slow on AMD processors.
    values = _emit_cast(builder, values, stored_type)
    builder.store(
        _emit_intrinsic_call(builder, "llvm.arithmetic.fence.{}", stored_type, values), pointer, align=1
    )


def emit_masked_store(builder: Any, array: Value, index: list[Value], values: Value) -> None:
    pointer, stored_type = _emit_vector_pointer(builder, array, index)
    values = _emit_cast(builder, values, stored_type)
    mask = _emit_row_mask(builder, array, index)
    # A masked store is many times as slow as a plain one on AMD processors.
    with builder.if_else(builder.extract_element(mask, _INT32(LANES - 1))) as (if_full, if_partial):
        with if_full:
            builder.store(values, pointer, align=1)
        with if_partial:
            _emit_intrinsic_call(
                builder, "llvm.masked.store.{}.p0", stored_type, values, pointer, _INT32(1), mask
            )


def emit_scatter(builder: Any, array: Value, indices: Value, values: Value) -> None:
    values = _emit_cast(builder, values, ir.VectorType(array.data.type.pointee, LANES))
    for lane, index in reversed(list(enumerate(_load_indices(builder, indices)))):
        builder.store(builder.extract_element(values, _INT32(lane)), builder.gep(array.data, [index]))


def emit_prefetch(builder: Any, array: Value, index: list[Value]) -> None:
    pointer, _ = _emit_vector_pointer(builder, array, index)
    operands = [builder.bitcast(pointer, cgutils.voidptr_t), *map(_INT32, _PREFETCH_FOR_READING)]
    function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), operands)


def emit_multiply_add(builder: Any, addend: Value, left: Value, right: Value) -> Value:
    return _emit_intrinsic_call(builder, "llvm.fmuladd.{}", left.type, left, right, addend)


def emit_select(builder: Any, condition: Value, if_true: Value, if_false: Value) -> Value:
    return builder.select(condition, if_true, if_false)


def emit_any(builder: Any, mask: Value) -> Value:
    bits = builder.bitcast(mask, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def emit_abs(builder: Any, values: Value) -> Value:
    return _emit_intrinsic_call(builder, "llvm.fabs.{}", values.type, values)


def emit_sqrt(builder: Any, values: Value) -> Value:
    return _emit_intrinsic_call(builder, "llvm.sqrt.{}", values.type, values)


def _emit_frexp(builder: Any, values: Value) -> tuple[Value, Value]:
    """Return `(mantissa, exponent)` with `values = mantissa · 2^exponent` and √½ <= mantissa < √2."""
    int64_vector = ir.VectorType(ir.IntType(64), LANES)
    int32_vector = ir.VectorType(_INT32, LANES)
    bits = builder.bitcast(values, int64_vector)
    shifted_bits = builder.sub(bits, builder.bitcast(_create_constant(0.5**0.5), int64_vector))
    exponent_bits = builder.and_(shifted_bits, int64_vector([-1 << 52] * LANES))
    mantissa = builder.bitcast(builder.sub(bits, exponent_bits), FLOAT64X8.llvm_type)
    # AVX2 converts only 32-bit integers to floats, so the exponent is taken from the high word.
    high_word = builder.trunc(builder.lshr(shifted_bits, int64_vector([32] * LANES)), int32_vector)
    exponent = builder.sitofp(builder.ashr(high_word, int32_vector([20] * LANES)), FLOAT64X8.llvm_type)
    return mantissa, exponent


def emit_log(builder: Any, values: Value) -> Value:
    """Evaluate `exponent · log 2 + 2 atanh((mantissa − 1) / (mantissa + 1))` with a Taylor series."""
    mantissa, exponent = _emit_frexp(builder, values)
    one = _create_constant(1.0)
    ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
    squared_ratio = builder.fmul(ratio, ratio)
    series = _create_constant(2 / 13)
    for power in (11, 9, 7, 5, 3, 1):
        series = emit_multiply_add(builder, _create_constant(2 / power), series, squared_ratio)
    return emit_multiply_add(builder, builder.fmul(ratio, series), exponent, _create_constant(math.log(2)))


def emit_maximum(builder: Any, values: Value, bound: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", values, bound), bound, values)


def emit_minimum(builder: Any, values: Value, bound: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", values, bound), bound, values)


def _emit_tree_reduction(builder: Any, values: Value, emit_combination: Emitter) -> Value:
    for half_width in (4, 2, 1):
        lower_half = _emit_shuffle(builder, values, list(range(half_width)))
        upper_half = _emit_shuffle(builder, values, list(range(half_width, 2 * half_width)))
        values = emit_combination(builder, lower_half, upper_half)
    return builder.extract_element(values, _INT32(0))


def emit_reduce_sum(builder: Any, values: Value) -> Value:
    return _emit_tree_reduction(builder, values, ir.IRBuilder.fadd)


def emit_reduce_max(builder: Any, values: Value) -> Value:
    return _emit_tree_reduction(builder, values, emit_maximum)


def _create_comparison_emitter(predicate: str) -> Emitter:
    return lambda builder, left, right: builder.fcmp_ordered(predicate, left, right)


def _register_operators() -> None:
    unary: list[tuple[type, ...]] = [(VectorType,)]
    binary: list[tuple[type, ...]] = [
        (VectorType, VectorType),
        (VectorType, types.Number),
        (types.Number, VectorType),
    ]
    for function, emit in {
        operator.add: ir.IRBuilder.fadd,
        operator.iadd: ir.IRBuilder.fadd,
        operator.sub: ir.IRBuilder.fsub,
        operator.isub: ir.IRBuilder.fsub,
        operator.mul: ir.IRBuilder.fmul,
        operator.imul: ir.IRBuilder.fmul,
        operator.truediv: ir.IRBuilder.fdiv,
    }.items():
        _register_lowering(function, emit, binary, returns="common")
    for function, predicate in {
        operator.lt: "<",
        operator.le: "<=",
        operator.gt: ">",
        operator.ge: ">=",
        operator.eq: "==",
    }.items():
        _register_lowering(function, _create_comparison_emitter(predicate), binary, returns="mask")
    for function, emit in {
        operator.and_: ir.IRBuilder.and_,
        operator.or_: ir.IRBuilder.or_,
        operator.ior: ir.IRBuilder.or_,
    }.items():
        _register_lowering(function, emit, [(VectorType, VectorType)], returns="mask", mask_count=2)
    _register_lowering(operator.invert, ir.IRBuilder.not_, unary, returns="mask", mask_count=1)
    _register_lowering(operator.neg, ir.IRBuilder.fneg, unary, returns="common")
    _register_lowering(abs, emit_abs, unary, returns="common")


_register_operators()
