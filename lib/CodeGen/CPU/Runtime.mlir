//===- Runtime.mlir - Threads, and the test for a CPU's instructions ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// `../Runtime.mlir` describes the context. The state is the number of threads,
// and the cached result of the CPU test.
!context = !llvm.struct<(ptr, struct<(i32, i32)>, array<0 x struct<(ptr, i64)>>)>
// Takes the context, its own index and its closure.
!task = (!llvm.ptr, index, !llvm.ptr) -> i32
// The next index to hand out, their number, the task, its context and closure.
!job = !llvm.struct<(i64, i64, ptr, ptr, ptr)>

func.func private @quantopt_profile(!llvm.ptr, index)
llvm.func @aligned_alloc(i64, i64) -> !llvm.ptr
llvm.func @omp_get_max_threads() -> i32
func.func private @GOMP_parallel((!llvm.ptr) -> (), !llvm.ptr, i32, i32)

func.func private @quantopt_initialize(%context: !llvm.ptr, %threads: i32) {
  %zero = arith.constant 0 : i32
  // libgomp ends the process if it cannot start a thread.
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

// Takes tasks from a job until none is left.
func.func private @quantopt_work(%job: !llvm.ptr) {
  %one = arith.constant 1 : i64
  %count_field = llvm.getelementptr %job[0, 1] : (!llvm.ptr) -> !llvm.ptr, !job
  %task_field = llvm.getelementptr %job[0, 2] : (!llvm.ptr) -> !llvm.ptr, !job
  %context_field = llvm.getelementptr %job[0, 3] : (!llvm.ptr) -> !llvm.ptr, !job
  %closure_field = llvm.getelementptr %job[0, 4] : (!llvm.ptr) -> !llvm.ptr, !job
  %count = llvm.load %count_field : !llvm.ptr -> i64
  %task = llvm.load %task_field : !llvm.ptr -> !llvm.ptr
  %context = llvm.load %context_field : !llvm.ptr -> !llvm.ptr
  %closure = llvm.load %closure_field : !llvm.ptr -> !llvm.ptr
  scf.while : () -> i64 {
    %next = llvm.atomicrmw add %job, %one monotonic : !llvm.ptr, i64
    %more = arith.cmpi slt, %next, %count : i64
    scf.condition(%more) %next : i64
  } do {
  ^bb0(%next: i64):
    %0 = llvm.call %task(%context, %next, %closure)
        : !llvm.ptr, (!llvm.ptr, i64, !llvm.ptr) -> i32
    scf.yield
  }
  return
}

// Runs a task for each index below `size`, and returns whether all succeeded.
func.func private @quantopt_parallel(%context: !llvm.ptr, %task: !task,
                                     %closure: !llvm.ptr, %size: index) -> i1
    attributes {no_inline} {
  %one = arith.constant 1 : i64
  %count = arith.index_cast %size : index to i64
  %address = builtin.unrealized_conversion_cast %task : !task to !llvm.ptr
  %0 = llvm.mlir.zero : !job
  %1 = llvm.insertvalue %count, %0[1] : !job
  %2 = llvm.insertvalue %address, %1[2] : !job
  %3 = llvm.insertvalue %context, %2[3] : !job
  %4 = llvm.insertvalue %closure, %3[4] : !job
  %job = llvm.alloca %one x !job {alignment = 64} : (i64) -> !llvm.ptr
  llvm.store %4, %job : !job, !llvm.ptr

  // Always the whole team: libgomp would stop the threads that a smaller one
  // leaves out.
  %threads_field = llvm.getelementptr %context[0, 1, 0]
      : (!llvm.ptr) -> !llvm.ptr, !context
  %threads = llvm.load %threads_field : !llvm.ptr -> i32
  %wide_threads = arith.extsi %threads : i32 to i64
  %useful = arith.minsi %wide_threads, %count : i64
  %shared = arith.cmpi sgt, %useful, %one : i64
  scf.if %shared {
    %work = func.constant @quantopt_work : (!llvm.ptr) -> ()
    %flags = arith.constant 0 : i32
    func.call @GOMP_parallel(%work, %job, %threads, %flags)
        : ((!llvm.ptr) -> (), !llvm.ptr, i32, i32) -> ()
  } else {
    func.call @quantopt_work(%job) : (!llvm.ptr) -> ()
  }

  %succeeded = call @quantopt_is_ok(%context) : (!llvm.ptr) -> i1
  return %succeeded : i1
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
