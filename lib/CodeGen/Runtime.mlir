//===- Runtime.mlir - The context that generated code runs in -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A back end's own runtime comes ahead of this one. It defines `!context` as
// the first error, its own state, and the slots. Each slot is a pointer, and the
// size of the memory there if the slot owns any. It also defines the functions
// that this file only calls.

llvm.func @calloc(i64, i64) -> !llvm.ptr
llvm.func @free(!llvm.ptr)
func.func private @quantopt_observe(!llvm.ptr, !llvm.ptr, index)

// Grows as slots are assigned.
llvm.mlir.global internal constant @quantopt_num_slots(0 : i64) : i64

func.func @create(%threads: i32) -> !llvm.ptr {
  %address = llvm.mlir.addressof @quantopt_num_slots : !llvm.ptr
  %slots = llvm.load %address : !llvm.ptr -> i64
  %null = llvm.mlir.zero : !llvm.ptr
  %end = llvm.getelementptr %null[0, 2, %slots]
      : (!llvm.ptr, i64) -> !llvm.ptr, !context
  %bytes = llvm.ptrtoint %end : !llvm.ptr to i64
  %one = arith.constant 1 : i64
  %context = llvm.call @calloc(%one, %bytes) : (i64, i64) -> !llvm.ptr
  %allocated = llvm.icmp "ne" %context, %null : !llvm.ptr
  scf.if %allocated {
    func.call @quantopt_initialize(%context, %threads) : (!llvm.ptr, i32) -> ()
  }
  return %context : !llvm.ptr
}

func.func @destroy(%context: !llvm.ptr) {
  %null = llvm.mlir.zero : !llvm.ptr
  %exists = llvm.icmp "ne" %context, %null : !llvm.ptr
  scf.if %exists {
    func.call @quantopt_finalize(%context) : (!llvm.ptr) -> ()
    llvm.call @free(%context) : (!llvm.ptr) -> ()
  }
  return
}

func.func @error(%context: !llvm.ptr) -> !llvm.ptr {
  %message = llvm.load %context : !llvm.ptr -> !llvm.ptr
  return %message : !llvm.ptr
}

func.func private @quantopt_is_ok(%context: !llvm.ptr) -> i1 {
  %message = llvm.load %context : !llvm.ptr -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %ok = llvm.icmp "eq" %message, %null : !llvm.ptr
  return %ok : i1
}

func.func private @quantopt_clear_error(%context: !llvm.ptr) {
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.store %null, %context : !llvm.ptr, !llvm.ptr
  return
}

// Precedes each early return. Keeps the first message, from whichever thread.
func.func private @quantopt_fail(%context: !llvm.ptr, %message: !llvm.ptr)
    attributes {no_inline} {
  %null = llvm.mlir.zero : !llvm.ptr
  %0 = llvm.cmpxchg %context, %null, %message monotonic monotonic
      : !llvm.ptr, !llvm.ptr
  call @quantopt_abandon(%context) : (!llvm.ptr) -> ()
  return
}

func.func private @quantopt_slot(%context: !llvm.ptr, %index: index)
    -> (!llvm.ptr, !llvm.ptr) {
  %i = arith.index_cast %index : index to i64
  %memory_field = llvm.getelementptr %context[0, 2, %i, 0]
      : (!llvm.ptr, i64) -> !llvm.ptr, !context
  %size_field = llvm.getelementptr %context[0, 2, %i, 1]
      : (!llvm.ptr, i64) -> !llvm.ptr, !context
  return %memory_field, %size_field : !llvm.ptr, !llvm.ptr
}

func.func private @quantopt_release_slot(%context: !llvm.ptr, %index: index) {
  %memory_field, %size_field = call @quantopt_slot(%context, %index)
      : (!llvm.ptr, index) -> (!llvm.ptr, !llvm.ptr)
  %memory = llvm.load %memory_field : !llvm.ptr -> !llvm.ptr
  %capacity = llvm.load %size_field : !llvm.ptr -> i64
  %zero = arith.constant 0 : i64
  %owns = arith.cmpi ne, %capacity, %zero : i64
  scf.if %owns {
    func.call @quantopt_release(%context, %memory) : (!llvm.ptr, !llvm.ptr) -> ()
    llvm.store %zero, %size_field : i64, !llvm.ptr
  }
  return
}

func.func private @quantopt_release_slots(%context: !llvm.ptr) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %address = llvm.mlir.addressof @quantopt_num_slots : !llvm.ptr
  %0 = llvm.load %address : !llvm.ptr -> i64
  %slots = arith.index_cast %0 : i64 to index
  scf.for %i = %zero to %slots step %one {
    func.call @quantopt_release_slot(%context, %i) : (!llvm.ptr, index) -> ()
  }
  return
}

// A slot only grows, so calls allocate nothing once their sizes have been seen.
// Returns null if memory runs out.
func.func private @quantopt_scratch(%context: !llvm.ptr, %index: index,
                                    %size: index) -> !llvm.ptr
    attributes {no_inline} {
  %bytes = arith.index_cast %size : index to i64
  %memory_field, %size_field = call @quantopt_slot(%context, %index)
      : (!llvm.ptr, index) -> (!llvm.ptr, !llvm.ptr)
  %capacity = llvm.load %size_field : !llvm.ptr -> i64
  %must_grow = arith.cmpi uge, %bytes, %capacity : i64
  scf.if %must_grow {
    func.call @quantopt_release_slot(%context, %index) : (!llvm.ptr, index) -> ()
    // The next multiple of a cache line, which is never zero.
    %line = arith.constant 64 : i64
    %mask = arith.constant -64 : i64
    %over = llvm.intr.uadd.sat(%bytes, %line) : (i64, i64) -> i64
    %rounded = arith.andi %over, %mask : i64
    %new = func.call @quantopt_allocate(%context, %rounded)
        : (!llvm.ptr, i64) -> !llvm.ptr
    %null = llvm.mlir.zero : !llvm.ptr
    %zero = arith.constant 0 : i64
    %allocated = llvm.icmp "ne" %new, %null : !llvm.ptr
    %new_capacity = arith.select %allocated, %rounded, %zero : i64
    llvm.store %new, %memory_field : !llvm.ptr, !llvm.ptr
    llvm.store %new_capacity, %size_field : i64, !llvm.ptr
  }
  %memory = llvm.load %memory_field : !llvm.ptr -> !llvm.ptr
  return %memory : !llvm.ptr
}
