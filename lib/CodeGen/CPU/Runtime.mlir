//===- Runtime.mlir - A CPU's context, and the test for its instructions --===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Takes the context, its own index and its closure.
!task = (!llvm.ptr, index, !llvm.ptr) -> i32
// The number of tasks that are unclaimed and that of all, the task, its closure,
// and the number that are done. The rest keeps other data off its cache line.
!job = !llvm.struct<(i64, i64, ptr, ptr, i64, array<64 x i8>)>
// The number of workers that sleep, whether they are to stop, their semaphore,
// their process, their number and their handles. Then the nanoseconds of shared
// work in this call, and in the last.
!team = !llvm.struct<(i64, i64, array<8 x i64>, i32, i64, array<256 x i64>, i64, i64)>
// `../Runtime.mlir` describes the context. The state is the number of threads,
// the cached result of the CPU test, and what `Threads.mlir` works on.
!context = !llvm.struct<(ptr, struct<(i32, i32, !job, !team)>,
                         array<0 x struct<(ptr, i64)>>)>

func.func private @quantopt_profile(!llvm.ptr, index)
llvm.func @aligned_alloc(i64, i64) -> !llvm.ptr
llvm.func @omp_get_max_threads() -> i32

func.func private @quantopt_initialize(%context: !llvm.ptr, %threads: i32) {
  %zero = arith.constant 0 : i32
  // `!team` has no room for more.
  %limit = arith.constant 256 : i32
  %given = arith.cmpi sgt, %threads, %zero : i32
  %all = llvm.call @omp_get_max_threads() : () -> i32
  %wanted = arith.select %given, %threads, %all : i32
  %used = arith.minsi %wanted, %limit : i32
  %field = llvm.getelementptr %context[0, 1, 0]
      : (!llvm.ptr) -> !llvm.ptr, !context
  llvm.store %used, %field : i32, !llvm.ptr
  return
}

func.func private @quantopt_finalize(%context: !llvm.ptr) {
  call @quantopt_stop_workers(%context) : (!llvm.ptr) -> ()
  call @quantopt_release_slots(%context) : (!llvm.ptr) -> ()
  return
}

func.func private @quantopt_allocate(%context: !llvm.ptr, %bytes: i64)
    -> !llvm.ptr {
  %line = arith.constant 64 : i64
  %memory = llvm.call @aligned_alloc(%line, %bytes) : (i64, i64) -> !llvm.ptr
  return %memory : !llvm.ptr
}

func.func private @quantopt_release(%context: !llvm.ptr, %memory: !llvm.ptr) {
  llvm.call @free(%memory) : (!llvm.ptr) -> ()
  return
}

func.func private @quantopt_abandon(%context: !llvm.ptr) {
  return
}

// Returns the bits of `wanted` that are missing from `actual`.
func.func private @quantopt_missing(%actual: i32, %wanted: i32) -> i32 {
  %present = arith.andi %actual, %wanted : i32
  %missing = arith.xori %present, %wanted : i32
  return %missing : i32
}

!registers = !llvm.struct<(i32, i32, i32, i32)>

// Takes the fields of `CPUIDBits`. Success is cached,
// because `cpuid` traps in a virtual machine.
func.func private @quantopt_has_features(%context: !llvm.ptr, %ebx_bits: i32,
    %ecx_bits: i32, %eax_bits: i32, %state_bits: i32) -> i1 {
  %zero = arith.constant 0 : i32
  %field = llvm.getelementptr %context[0, 1, 1]
      : (!llvm.ptr) -> !llvm.ptr, !context
  %cached = llvm.load %field : !llvm.ptr -> i32
  %known = arith.cmpi ne, %cached, %zero : i32
  cf.cond_br %known, ^done(%known : i1), ^basic

^basic:
  // Leaf 1, ecx: FMA (12), OSXSAVE (27), AVX (28) and F16C (29).
  %leaf1 = arith.constant 1 : i32
  %basic_bits = arith.constant 0x38001000 : i32
  %basic = llvm.inline_asm has_side_effects "cpuid",
      "={ax},={bx},={cx},={dx},{ax},{cx}" %leaf1, %zero : (i32, i32) -> !registers
  %ecx = llvm.extractvalue %basic[2] : !registers
  %0 = call @quantopt_missing(%ecx, %basic_bits) : (i32, i32) -> i32
  %has_basic = arith.cmpi eq, %0, %zero : i32
  cf.cond_br %has_basic, ^extended, ^done(%has_basic : i1)

^extended:
  %leaf7 = arith.constant 7 : i32
  %extended = llvm.inline_asm has_side_effects "cpuid",
      "={ax},={bx},={cx},={dx},{ax},{cx}" %leaf7, %zero : (i32, i32) -> !registers
  // A subleaf that does not exist reads as zeros.
  %subleaf = llvm.inline_asm has_side_effects "cpuid",
      "={ax},={bx},={cx},={dx},{ax},{cx}" %leaf7, %leaf1 : (i32, i32) -> !registers
  %ebx7 = llvm.extractvalue %extended[1] : !registers
  %ecx7 = llvm.extractvalue %extended[2] : !registers
  %eax7 = llvm.extractvalue %subleaf[0] : !registers
  %xcr0 = llvm.inline_asm has_side_effects "xgetbv", "={ax},{cx},~{dx}" %zero
      : (i32) -> i32
  %1 = call @quantopt_missing(%ebx7, %ebx_bits) : (i32, i32) -> i32
  %2 = call @quantopt_missing(%ecx7, %ecx_bits) : (i32, i32) -> i32
  %3 = call @quantopt_missing(%eax7, %eax_bits) : (i32, i32) -> i32
  %4 = call @quantopt_missing(%xcr0, %state_bits) : (i32, i32) -> i32
  %5 = arith.ori %1, %2 : i32
  %6 = arith.ori %3, %4 : i32
  %missing = arith.ori %5, %6 : i32
  %has_all = arith.cmpi eq, %missing, %zero : i32
  %flag = arith.extui %has_all : i1 to i32
  llvm.store %flag, %field : i32, !llvm.ptr
  cf.br ^done(%has_all : i1)

^done(%supported: i1):
  return %supported : i1
}
