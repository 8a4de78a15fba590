//===- Emitter.cpp - The vocabulary of the kernels ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emitter.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/AffineExprVisitor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

//===----------------------------------------------------------------------===//
// Index arithmetic
//===----------------------------------------------------------------------===//

int64_t quantopt::estimateSize(Value size) {
  return getConstantIntValue(size).value_or(kTypicalSize);
}

int64_t quantopt::estimateProduct(ArrayRef<int64_t> shape) {
  int64_t product = 1;
  for (int64_t size : shape)
    product *=
        ShapedType::isStatic(size) ? std::max<int64_t>(size, 1) : kTypicalSize;
  return product;
}

Value Emitter::index(int64_t value) {
  return arith::ConstantIndexOp::create(*this, value);
}

Value Emitter::add(Value lhs, Value rhs) {
  return createOrFold<arith::AddIOp>(lhs, rhs);
}

Value Emitter::sub(Value lhs, Value rhs) {
  return createOrFold<arith::SubIOp>(lhs, rhs);
}

Value Emitter::mul(Value lhs, Value rhs) {
  return createOrFold<arith::MulIOp>(lhs, rhs);
}

Value Emitter::min(Value lhs, Value rhs) {
  return createOrFold<arith::MinSIOp>(lhs, rhs);
}

Value Emitter::div(Value value, int64_t divisor) {
  return createOrFold<arith::DivUIOp>(value, index(divisor));
}

Value Emitter::rem(Value value, int64_t divisor) {
  return createOrFold<arith::RemUIOp>(value, index(divisor));
}

Value Emitter::ceilDiv(Value value, int64_t divisor) {
  return div(add(value, divisor - 1), divisor);
}

Value Emitter::less(Value lhs, Value rhs) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, lhs, rhs);
}

Value Emitter::equal(Value lhs, int64_t rhs) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs, index(rhs));
}

Value Emitter::product(ArrayRef<Value> values) {
  Value result = index(1);
  for (Value value : values)
    result = mul(result, value);
  return result;
}

Value Emitter::dot(ArrayRef<Value> indices, ArrayRef<Value> strides) {
  Value result = index(0);
  for (auto [position, stride] : llvm::zip_first(indices, strides))
    result = add(result, mul(position, stride));
  return result;
}

Values Emitter::delinearize(Value position, ArrayRef<Value> sizes) {
  Values indices(sizes.size(), index(0));
  auto *outermost = llvm::find_if_not(sizes, isOneInteger);
  for (int64_t dim = std::ssize(sizes) - 1; dim >= 0; --dim) {
    if (&sizes[dim] == outermost) {
      indices[dim] = position;
      break;
    }
    indices[dim] = createOrFold<arith::RemUIOp>(position, sizes[dim]);
    position = createOrFold<arith::DivUIOp>(position, sizes[dim]);
  }
  return indices;
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

Values Emitter::loop(Value begin, Value end, int64_t step, ValueRange carried,
                     function_ref<Values(Value, ValueRange)> body) {
  if (std::optional<int64_t> length = getConstantIntValue(sub(end, begin))) {
    if (*length <= 0)
      return carried;
    if (*length <= step)
      return body(begin, carried);
  }
  return loop(begin, end, index(step), carried, body);
}

Values Emitter::loop(Value begin, Value end, Value step, ValueRange carried,
                     function_ref<Values(Value, ValueRange)> body) {
  return scf::ForOp::create(
             *this, begin, end, step, carried,
             [&](OpBuilder &, Location, Value position, ValueRange values) {
               scf::YieldOp::create(*this, body(position, values));
             })
      .getResults();
}

void Emitter::loop(Value begin, Value end, int64_t step,
                   function_ref<void(Value)> body) {
  loop(begin, end, step, {}, [&](Value position, ValueRange) {
    body(position);
    return Values();
  });
}

Values Emitter::loopWhile(ValueRange carried,
                          function_ref<Value(ValueRange)> condition,
                          function_ref<Values(ValueRange)> body) {
  return scf::WhileOp::create(
             *this, carried.getTypes(), carried,
             [&](OpBuilder &, Location, ValueRange values) {
               scf::ConditionOp::create(*this, condition(values), values);
             },
             [&](OpBuilder &, Location, ValueRange values) {
               scf::YieldOp::create(*this, body(values));
             })
      .getResults();
}

Values
Emitter::loopNest(ArrayRef<Value> sizes, ValueRange carried,
                  function_ref<Values(ArrayRef<Value>, ValueRange)> body) {
  if (sizes.empty())
    return body({}, carried);
  return loopNest(sizes.drop_back(), carried,
                  [&](ArrayRef<Value> outer, ValueRange values) {
                    return loop(index(0), sizes.back(), 1, values,
                                [&](Value position, ValueRange inner) {
                                  Values indices(outer);
                                  indices.push_back(position);
                                  return body(indices, inner);
                                });
                  });
}

void Emitter::branch(Value condition, function_ref<void()> ifTrue,
                     function_ref<void()> ifFalse) {
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  ifTrue();
  setInsertionPointToStart(op.elseBlock());
  if (ifFalse)
    ifFalse();
}

void Emitter::tasks(ArrayRef<Value> sizes,
                    function_ref<void(ArrayRef<Value>)> body) {
  Value zero = index(0);
  Value count = product(sizes);
  auto parallel = scf::ParallelOp::create(*this, zero, count, index(1));
  parallel->setAttr(kTasksAttr, getUnitAttr());
  InsertionGuard guard(*this);
  setInsertionPointToStart(parallel.getBody());
  body(delinearize(parallel.getInductionVars()[0], sizes));
}

void Emitter::chunks(Value total, int64_t chunk, int64_t step,
                     function_ref<void(Value)> body) {
  tasks(ceilDiv(total, chunk), [&](ArrayRef<Value> task) {
    Value begin = mul(task[0], chunk);
    loop(begin, min(add(begin, chunk), total), step, body);
  });
}

void Emitter::forEachVector(Value begin, Value end, Value size, int64_t lanes,
                            function_ref<void(Value, int64_t)> body) {
  Value rest = rem(size, lanes);
  Value tail = sub(size, rest);
  if (!isZeroInteger(tail))
    loop(begin, isZeroInteger(rest) ? end : min(end, tail), lanes,
         [&](Value position) { body(position, lanes); });
  std::optional<int64_t> staticRest = getConstantIntValue(rest);
  if (staticRest == 0)
    return;
  branch(createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, end, size), [&] {
    if (staticRest)
      body(tail, *staticRest);
    else
      loop(tail, size, 1, [&](Value position) { body(position, 1); });
  });
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// Memory holds an `index` as an `i64`, and an `i1` as a byte.
static Type getStoredType(Type elementType) {
  if (isa<FloatType>(elementType))
    return elementType;
  return IntegerType::get(elementType.getContext(),
                          8 * getElementSize(elementType));
}

/// Converts between a type and its stored type.
static Value convertStored(Emitter &e, Value value, Type type) {
  Type from = getElementTypeOrSelf(value);
  Type to = getElementTypeOrSelf(type);
  if (from == to)
    return value;
  if (from.isIndex() || to.isIndex())
    return e.createOrFold<arith::IndexCastOp>(type, value);
  if (from.isInteger(1))
    return arith::ExtUIOp::create(e, type, value);
  if (to.isInteger(1))
    return arith::TruncIOp::create(e, type, value);
  return UnrealizedConversionCastOp::create(e, type, value).getResult(0);
}

Value Emitter::advance(Value pointer, Type elementType, Value offset) {
  if (isZeroInteger(offset))
    return pointer;
  return LLVM::GEPOp::create(*this, pointer.getType(),
                             getStoredType(elementType), pointer,
                             convertStored(*this, offset, getI64Type()));
}

Value Emitter::getAddress(const View &view, ArrayRef<Value> indices) {
  return advance(view.pointer, view.elementType, dot(indices, view.strides));
}

Value Emitter::reserveStack(Type type) {
  Block &entry =
      getBlock()->getParent()->getParentOfType<func::FuncOp>().front();
  for (auto earlier : entry.getOps<LLVM::AllocaOp>())
    if (earlier.getElemType() == type)
      return earlier;
  InsertionGuard guard(*this);
  setInsertionPointToStart(&entry);
  return LLVM::AllocaOp::create(*this, getPointerType(), type,
                                arith::ConstantIntOp::create(*this, 1, 64));
}

Value Emitter::reserveInTask(Type elementType, int64_t count) {
  return LLVM::AllocaOp::create(*this, getPointerType(),
                                getStoredType(elementType),
                                arith::ConstantIntOp::create(*this, count, 64),
                                /*alignment=*/64);
}

Value Emitter::getTable(RankedTensorType type, const void *data) {
  ElementsAttr table = makeConstant(type, [&](MutableArrayRef<char> bytes) {
    std::copy_n(static_cast<const char *>(data), bytes.size(), bytes.data());
  });
  return getView(getBuffer(arith::ConstantOp::create(*this, table))).pointer;
}

Value Emitter::wrapPointer(Value pointer, MemRefType type,
                           ValueRange dynamicSizes) {
  Location loc = getLoc();
  auto descriptor = MemRefDescriptor::poison(
      *this, loc, LLVMTypeConverter(getContext()).convertType(type));
  descriptor.setAllocatedPtr(*this, loc, pointer);
  descriptor.setAlignedPtr(*this, loc, pointer);
  descriptor.setConstantOffset(*this, loc, 0);
  Value stride = index(1);
  for (int64_t dim = type.getRank() - 1; dim >= 0; --dim) {
    Value size = type.isDynamicDim(dim)
                     ? dynamicSizes[type.getDynamicDimIndex(dim)]
                     : index(type.getDimSize(dim));
    descriptor.setSize(*this, loc, dim,
                       convertStored(*this, size, getI64Type()));
    descriptor.setStride(*this, loc, dim,
                         convertStored(*this, stride, getI64Type()));
    stride = mul(stride, size);
  }
  return UnrealizedConversionCastOp::create(*this, type, Value(descriptor))
      .getResult(0);
}

Value Emitter::getBuffer(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  return bufferization::ToBufferOp::create(
      *this, MemRefType::get(type.getShape(), type.getElementType()), tensor,
      /*read_only=*/true);
}

Value Emitter::allocate(ShapedType type, ArrayRef<OpFoldResult> sizes) {
  Values dynamicSizes;
  for (auto [declared, size] : llvm::zip_equal(type.getShape(), sizes))
    if (ShapedType::isDynamic(declared))
      dynamicSizes.push_back(
          getValueOrCreateConstantIndexOp(*this, getLoc(), size));
  return memref::AllocOp::create(
      *this, MemRefType::get(type.getShape(), type.getElementType()),
      dynamicSizes);
}

Value Emitter::getTensor(Value buffer) {
  return bufferization::ToTensorOp::create(
      *this, memref::getTensorTypeFromMemRefType(buffer.getType()), buffer,
      /*restrict=*/true, /*writable=*/true);
}

Value Emitter::getBytes(MemRefType type, ValueRange dynamicSizes) {
  auto staticBytes = static_cast<int64_t>(
      llvm::PowerOf2Ceil(DataLayout().getTypeSize(type.getElementType())));
  for (int64_t size : type.getShape())
    staticBytes *= ShapedType::isStatic(size) ? size : 1;
  Value bytes = index(staticBytes);
  for (Value size : dynamicSizes) {
    // A negative size shows as an overflow, or as more than any memory.
    auto product = arith::MulUIExtendedOp::create(*this, bytes, size);
    bytes = product.getLow();
    cf::AssertOp::create(*this,
                         arith::CmpIOp::create(*this, arith::CmpIPredicate::eq,
                                               product.getHigh(), index(0)),
                         "the sizes of the inputs do not fit the model");
  }
  return bytes;
}

Values Emitter::getSizes(Value memref) {
  return getValueOrCreateConstantIndexOp(
      *this, getLoc(), memref::getMixedSizes(*this, getLoc(), memref));
}

View Emitter::getView(Value memref) {
  auto type = cast<MemRefType>(memref.getType());
  MemRefDescriptor descriptor(
      UnrealizedConversionCastOp::create(
          *this, LLVMTypeConverter(getContext()).convertType(type), memref)
          .getResult(0));
  auto [strides, offset] = type.getStridesAndOffset();
  auto toIndex = [&](Value field) {
    return convertStored(*this, field, getIndexType());
  };

  View view{descriptor.alignedPtr(*this, getLoc()),
            type.getElementType(),
            {},
            ShapedType::isStatic(offset)
                ? index(offset)
                : toIndex(descriptor.offset(*this, getLoc()))};
  view.pointer = advance(view.pointer, view.elementType, view.offset);
  for (auto [dim, stride] : llvm::enumerate(strides))
    view.strides.push_back(
        ShapedType::isStatic(stride)
            ? index(stride)
            : toIndex(descriptor.stride(*this, getLoc(), dim)));
  return view;
}

std::optional<View> Emitter::getView(Value memref, AffineMap map) {
  View plain = getView(memref);
  View view{plain.pointer, plain.elementType,
            Values(map.getNumDims(), index(0)), plain.offset};
  for (auto [expr, stride] : llvm::zip_equal(map.getResults(), plain.strides)) {
    // One coefficient for each loop, and then the constant term.
    SimpleAffineExprFlattener flattener(map.getNumDims(), 0);
    if (map.getNumSymbols() > 0 || failed(flattener.walkPostOrder(expr)) ||
        flattener.numLocals > 0)
      return std::nullopt;
    ArrayRef<int64_t> coefficients = flattener.operandExprStack.back();
    for (auto [total, coefficient] :
         llvm::zip_first(view.strides, coefficients))
      total = add(total, mul(stride, index(coefficient)));
    Value skipped = mul(stride, coefficients.back());
    view.pointer = advance(view.pointer, view.elementType, skipped);
    view.offset = add(view.offset, skipped);
  }
  return view;
}

Type Emitter::getStructType(Type field, size_t count) {
  return LLVM::LLVMStructType::getLiteral(getContext(),
                                          SmallVector<Type>(count, field));
}

Value Emitter::makeStruct(ValueRange fields) {
  Value all = LLVM::PoisonOp::create(
      *this, getStructType(fields[0].getType(), fields.size()));
  for (int64_t field = 0; field < std::ssize(fields); ++field)
    all = LLVM::InsertValueOp::create(*this, all, fields[field], field);
  return all;
}

Values Emitter::getFields(Value fields) {
  auto type = cast<LLVM::LLVMStructType>(fields.getType());
  Values values;
  for (int64_t field = 0; field < std::ssize(type.getBody()); ++field)
    values.push_back(LLVM::ExtractValueOp::create(*this, fields, field));
  return values;
}

Type Emitter::withLanes(Type elementType, int64_t lanes) {
  return lanes == 1 ? elementType : VectorType::get(lanes, elementType);
}

Value Emitter::splat(Value scalar, int64_t lanes) {
  if (lanes == 1)
    return scalar;
  return createOrFold<vector::BroadcastOp>(withLanes(scalar.getType(), lanes),
                                           scalar);
}

Value Emitter::countFrom(Value first, int64_t lanes) {
  Value all = splat(first, lanes);
  return lanes == 1 ? first
                    : add(all, vector::StepOp::create(*this, all.getType()));
}

Value Emitter::concatenate(ArrayRef<Value> vectors) {
  if (vectors.size() == 1)
    return vectors[0];
  Value first = concatenate(vectors.take_front(vectors.size() / 2));
  Value second = concatenate(vectors.drop_front(vectors.size() / 2));
  int64_t lanes = cast<VectorType>(first.getType()).getNumElements();
  return vector::ShuffleOp::create(*this, first, second,
                                   llvm::to_vector(llvm::seq(2 * lanes)));
}

/// Each round interleaves the first half of the rows with the second.
Values Emitter::transpose(Values rows) {
  int64_t side = std::ssize(rows), half = side / 2;
  for (int64_t done = 1; done < side; done *= 2) {
    Values next;
    for (int64_t row = 0; row < side; ++row) {
      auto mask = llvm::map_to_vector(llvm::seq(side), [&](int64_t lane) {
        return lane % 2 * side + row % 2 * half + lane / 2;
      });
      next.push_back(vector::ShuffleOp::create(*this, rows[row / 2],
                                               rows[half + row / 2], mask));
    }
    rows = next;
  }
  return rows;
}

Value Emitter::constantLike(Value value, int64_t number) {
  return createScalarOrSplatConstant(*this, getLoc(), value.getType(), number);
}

Value Emitter::resize(Value values, Type elementType, bool isSigned) {
  unsigned from = getElementTypeOrSelf(values).getIntOrFloatBitWidth();
  unsigned to = elementType.getIntOrFloatBitWidth();
  auto vector = dyn_cast<VectorType>(values.getType());
  Type type = vector ? vector.clone(elementType) : elementType;
  if (from >= to)
    return from == to ? values : arith::TruncIOp::create(*this, type, values);
  if (isSigned)
    return arith::ExtSIOp::create(*this, type, values);
  return arith::ExtUIOp::create(*this, type, values);
}

Value Emitter::callIntrinsic(const Twine &name, Type result,
                             ValueRange arguments) {
  return LLVM::CallIntrinsicOp::create(*this, result, getStringAttr(name),
                                       arguments)
      .getResult(0);
}

Value Emitter::load(Value pointer, Type elementType, int64_t lanes) {
  Value stored =
      LLVM::LoadOp::create(*this, withLanes(getStoredType(elementType), lanes),
                           pointer, getElementSize(elementType));
  return convertStored(*this, stored, withLanes(elementType, lanes));
}

void Emitter::store(Value value, Value pointer) {
  Type elementType = getElementTypeOrSelf(value);
  Type type = getStoredType(elementType);
  if (auto vector = dyn_cast<VectorType>(value.getType()))
    type = vector.clone(type);
  LLVM::StoreOp::create(*this, convertStored(*this, value, type), pointer,
                        getElementSize(elementType));
}

void Emitter::prefetch(Value pointer, int64_t bytes, int level) {
  LLVM::Prefetch::create(*this, advance(pointer, getI8Type(), index(bytes)),
                         /*rw=*/0, /*hint=*/4 - level, /*cache=*/1);
}

Value Emitter::load(const View &view, ArrayRef<Value> indices, Lanes lanes) {
  Value pointer = getAddress(view, indices);
  if (lanes.count == 1 || isZeroInteger(view.strides[lanes.loop]))
    return splat(load(pointer, view.elementType, 1), lanes.count);
  if (isOneInteger(view.strides[lanes.loop]))
    return load(pointer, view.elementType, lanes.count);
  if (isConstantIntValue(view.strides[lanes.loop], 2) && !needsAlignedVectors) {
    // The two loads overlap by one, so as to end at the last element.
    Value low = load(pointer, view.elementType, lanes.count);
    Value high =
        load(advance(pointer, view.elementType, index(lanes.count - 1)),
             view.elementType, lanes.count);
    auto mask = llvm::map_to_vector(llvm::seq(lanes.count), [&](int64_t lane) {
      return 2 * lane + (2 * lane >= lanes.count);
    });
    return vector::ShuffleOp::create(*this, low, high, mask);
  }
  Values elements;
  for (int64_t lane = 0; lane < lanes.count; ++lane) {
    elements.push_back(load(pointer, view.elementType, 1));
    pointer = advance(pointer, view.elementType, view.strides[lanes.loop]);
  }
  return vector::FromElementsOp::create(
      *this, withLanes(view.elementType, lanes.count), elements);
}

Value Emitter::gather(Value pointer, Type elementType, Value offsets) {
  int64_t lanes = cast<VectorType>(offsets.getType()).getNumElements();
  Type stored = getStoredType(elementType);
  Value addresses = LLVM::GEPOp::create(
      *this, VectorType::get(lanes, pointer.getType()), stored, pointer,
      convertStored(*this, offsets, withLanes(getI64Type(), lanes)));
  Value all = splat(arith::ConstantIntOp::create(*this, 1, 1), lanes);
  Value elements = LLVM::masked_gather::create(*this, withLanes(stored, lanes),
                                               addresses, all, ValueRange(),
                                               getElementSize(elementType));
  return convertStored(*this, elements, withLanes(elementType, lanes));
}

void Emitter::store(Value value, const View &view, ArrayRef<Value> indices,
                    Lanes lanes) {
  Value pointer = getAddress(view, indices);
  if (lanes.count == 1 || isOneInteger(view.strides[lanes.loop]))
    return store(value, pointer);
  for (int64_t lane = 0; lane < lanes.count; ++lane) {
    store(vector::ExtractOp::create(*this, value, lane), pointer);
    pointer = advance(pointer, view.elementType, view.strides[lanes.loop]);
  }
}
