//===- Runtime.mlir - Memory and launches through the CUDA driver ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

!ptr = !llvm.ptr
!state = !llvm.struct<(
  ptr,            // 0: the driver's library
  ptr,            // 1: the device's primary context
  ptr,            // 2: the loaded kernels
  ptr,            // 3: the stream
  i32,            // 4: the device
  i1,             // 5: whether the primary context has been pushed
  i1,             // 6: whether a copy may still be using the caller's memory
  array<256 x i8> // 7: the text of an error
)>
// `../Runtime.mlir` describes the context.
!context = !llvm.struct<(ptr, !state, array<0 x struct<(ptr, i64)>>)>

// The back end gives each of these a body that calls the driver's function of
// that name, without the context, and records a failure. After one they do
// nothing, so the code below need not look.
func.func private @cuInit(!ptr, i32)
func.func private @cuCtxGetCurrent(!ptr, !ptr)
func.func private @cuCtxGetDevice(!ptr, !ptr)
func.func private @cuCtxPushCurrent_v2(!ptr, !ptr)
func.func private @cuCtxPopCurrent_v2(!ptr, !ptr)
func.func private @cuDeviceGet(!ptr, !ptr, i32)
func.func private @cuDeviceGetAttribute(!ptr, !ptr, i32, i32)
func.func private @cuDevicePrimaryCtxRetain(!ptr, !ptr, i32)
func.func private @cuDevicePrimaryCtxRelease_v2(!ptr, i32)
func.func private @cuModuleLoadData(!ptr, !ptr, !ptr)
func.func private @cuModuleUnload(!ptr, !ptr)
func.func private @cuModuleGetFunction(!ptr, !ptr, !ptr, !ptr)
func.func private @cuFuncSetAttribute(!ptr, !ptr, i32, i32)
func.func private @cuLaunchKernel(!ptr, !ptr, i32, i32, i32, i32, i32, i32, i32,
                                  !ptr, !ptr, !ptr)
func.func private @cuMemAlloc_v2(!ptr, !ptr, i64)
func.func private @cuMemFree_v2(!ptr, !ptr)
func.func private @cuMemcpyAsync(!ptr, !ptr, !ptr, i64, !ptr)
func.func private @cuMemsetD8Async(!ptr, !ptr, i32, i64, !ptr)
func.func private @cuPointerGetAttributes(!ptr, i32, !ptr, !ptr, !ptr)
func.func private @cuStreamSynchronize(!ptr, !ptr)

llvm.func @dlopen(!ptr, i32) -> !ptr
llvm.func @dlsym(!ptr, !ptr) -> !ptr
llvm.func @snprintf(!ptr, i64, !ptr, ...) -> i32
func.func private @quantopt_observe_table(!ptr, !ptr)

// `--quantopt-embed-ptx` defines this.
llvm.mlir.global external constant @quantopt_ptx() : i8
llvm.mlir.global external @quantopt_shared()
    {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>

llvm.mlir.global internal constant @quantopt_library("libcuda.so.1\00")
llvm.mlir.global internal constant @quantopt_explainer("cuGetErrorString\00")
llvm.mlir.global internal constant @quantopt_unknown("unknown error\00")
llvm.mlir.global internal constant @quantopt_no_memory("out of memory\00")
llvm.mlir.global internal constant @quantopt_no_driver(
    "cannot load the CUDA driver, libcuda.so.1; install it, or use a CPU target\00")
llvm.mlir.global internal constant @quantopt_no_function(
    "the CUDA driver is too old: it lacks %s\00")
llvm.mlir.global internal constant @quantopt_call_failed(
    "the CUDA driver failed in %s: %s (%d)\00")
llvm.mlir.global internal constant @quantopt_wrong_chip(
    "target 'sm_%d' cannot run on this GPU, which has compute capability %d.%d\00")

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

func.func private @quantopt_is_null(%pointer: !ptr) -> i1 {
  %null = llvm.mlir.zero : !ptr
  %is_null = llvm.icmp "eq" %pointer, %null : !ptr
  return %is_null : i1
}

// Makes the context's own text its error, and returns the text and its size.
func.func private @quantopt_complain(%context: !ptr) -> (!ptr, i64) {
  %text = llvm.getelementptr %context[0, 1, 7] : (!ptr) -> !ptr, !context
  llvm.store %text, %context : !ptr, !ptr
  %size = arith.constant 256 : i64
  return %text, %size : !ptr, i64
}

// Looks a function up in the driver, unless there has been an error.
func.func private @quantopt_find(%context: !ptr, %name: !ptr) -> !ptr
    attributes {no_inline} {
  %ok = call @quantopt_is_ok(%context) : (!ptr) -> i1
  cf.cond_br %ok, ^search, ^done(%name : !ptr)

^search:
  %field = llvm.getelementptr %context[0, 1, 0] : (!ptr) -> !ptr, !context
  %library = llvm.load %field : !ptr -> !ptr
  %function = llvm.call @dlsym(%library, %name) : (!ptr, !ptr) -> !ptr
  %missing = call @quantopt_is_null(%function) : (!ptr) -> i1
  cf.cond_br %missing, ^complain, ^done(%function : !ptr)

^complain:
  %text, %size = call @quantopt_complain(%context) : (!ptr) -> (!ptr, i64)
  %format = llvm.mlir.addressof @quantopt_no_function : !ptr
  %0 = llvm.call @snprintf(%text, %size, %format, %name)
      vararg(!llvm.func<i32 (ptr, i64, ptr, ...)>) : (!ptr, i64, !ptr, !ptr) -> i32
  cf.br ^done(%function : !ptr)

^done(%result: !ptr):
  return %result : !ptr
}

func.func private @quantopt_check(%context: !ptr, %name: !ptr, %result: i32)
    attributes {no_inline} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i64
  %reason_field = llvm.alloca %one x !ptr : (i64) -> !ptr
  %failed = arith.cmpi ne, %result, %zero : i32
  cf.cond_br %failed, ^find, ^done

^find:
  %explainer = llvm.mlir.addressof @quantopt_explainer : !ptr
  %explain = call @quantopt_find(%context, %explainer) : (!ptr, !ptr) -> !ptr
  %found = call @quantopt_is_ok(%context) : (!ptr) -> i1
  cf.cond_br %found, ^complain, ^done

^complain:
  %status = llvm.call %explain(%result, %reason_field) : !ptr, (i32, !ptr) -> i32
  %known = arith.cmpi eq, %status, %zero : i32
  %given = llvm.load %reason_field : !ptr -> !ptr
  %unknown = llvm.mlir.addressof @quantopt_unknown : !ptr
  %reason = llvm.select %known, %given, %unknown : i1, !ptr
  %text, %size = call @quantopt_complain(%context) : (!ptr) -> (!ptr, i64)
  %format = llvm.mlir.addressof @quantopt_call_failed : !ptr
  %0 = llvm.call @snprintf(%text, %size, %format, %name, %reason, %result)
      vararg(!llvm.func<i32 (ptr, i64, ptr, ...)>)
      : (!ptr, i64, !ptr, !ptr, !ptr, i32) -> i32
  cf.br ^done

^done:
  return
}

//===----------------------------------------------------------------------===//
// The life of a context
//===----------------------------------------------------------------------===//

func.func private @quantopt_initialize(%context: !ptr, %threads: i32) {
  return
}

func.func @set_stream(%context: !ptr, %stream: !ptr) {
  %field = llvm.getelementptr %context[0, 1, 3] : (!ptr) -> !ptr, !context
  llvm.store %stream, %field : !ptr, !ptr
  return
}

func.func private @quantopt_stream(%context: !ptr) -> !ptr {
  %field = llvm.getelementptr %context[0, 1, 3] : (!ptr) -> !ptr, !context
  %stream = llvm.load %field : !ptr -> !ptr
  return %stream : !ptr
}

// Takes the calling thread's device, or else the first, if its compute
// capability lies in `[oldest, newest]`. The driver is never unloaded.
func.func private @quantopt_open(%context: !ptr, %oldest: i32, %newest: i32) {
  %name = llvm.mlir.addressof @quantopt_library : !ptr
  %rtld_now = arith.constant 2 : i32
  %library = llvm.call @dlopen(%name, %rtld_now) : (!ptr, i32) -> !ptr
  %library_field = llvm.getelementptr %context[0, 1, 0] : (!ptr) -> !ptr, !context
  llvm.store %library, %library_field : !ptr, !ptr
  %missing = call @quantopt_is_null(%library) : (!ptr) -> i1
  scf.if %missing {
    %message = llvm.mlir.addressof @quantopt_no_driver : !ptr
    llvm.store %message, %context : !ptr, !ptr
  }

  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i64
  %answer = llvm.alloca %one x !ptr : (i64) -> !ptr
  %null = llvm.mlir.zero : !ptr
  llvm.store %null, %answer : !ptr, !ptr
  call @cuInit(%context, %zero) : (!ptr, i32) -> ()
  call @cuCtxGetCurrent(%context, %answer) : (!ptr, !ptr) -> ()
  %current = llvm.load %answer : !ptr -> !ptr
  %has_none = call @quantopt_is_null(%current) : (!ptr) -> i1
  %device_field = llvm.getelementptr %context[0, 1, 4] : (!ptr) -> !ptr, !context
  scf.if %has_none {
    func.call @cuDeviceGet(%context, %device_field, %zero) : (!ptr, !ptr, i32) -> ()
  } else {
    func.call @cuCtxGetDevice(%context, %device_field) : (!ptr, !ptr) -> ()
  }
  %device = llvm.load %device_field : !ptr -> i32

  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
  %major_key = arith.constant 75 : i32
  %minor_key = arith.constant 76 : i32
  call @cuDeviceGetAttribute(%context, %answer, %major_key, %device)
      : (!ptr, !ptr, i32, i32) -> ()
  %major = llvm.load %answer : !ptr -> i32
  call @cuDeviceGetAttribute(%context, %answer, %minor_key, %device)
      : (!ptr, !ptr, i32, i32) -> ()
  %minor = llvm.load %answer : !ptr -> i32
  %ten = arith.constant 10 : i32
  %tens = arith.muli %major, %ten : i32
  %capability = arith.addi %tens, %minor : i32
  %too_old = arith.cmpi slt, %capability, %oldest : i32
  %too_new = arith.cmpi sgt, %capability, %newest : i32
  %outside = arith.ori %too_old, %too_new : i1
  %ok = call @quantopt_is_ok(%context) : (!ptr) -> i1
  %is_wrong = arith.andi %ok, %outside : i1
  scf.if %is_wrong {
    %text, %size = func.call @quantopt_complain(%context) : (!ptr) -> (!ptr, i64)
    %format = llvm.mlir.addressof @quantopt_wrong_chip : !ptr
    %0 = llvm.call @snprintf(%text, %size, %format, %oldest, %major, %minor)
        vararg(!llvm.func<i32 (ptr, i64, ptr, ...)>)
        : (!ptr, i64, !ptr, i32, i32, i32) -> i32
  }

  %primary_field = llvm.getelementptr %context[0, 1, 1] : (!ptr) -> !ptr, !context
  call @cuDevicePrimaryCtxRetain(%context, %primary_field, %device)
      : (!ptr, !ptr, i32) -> ()
  return
}

func.func private @quantopt_push(%context: !ptr) {
  %field = llvm.getelementptr %context[0, 1, 1] : (!ptr) -> !ptr, !context
  %primary = llvm.load %field : !ptr -> !ptr
  call @cuCtxPushCurrent_v2(%context, %primary) : (!ptr, !ptr) -> ()
  %ok = call @quantopt_is_ok(%context) : (!ptr) -> i1
  %pushed_field = llvm.getelementptr %context[0, 1, 5] : (!ptr) -> !ptr, !context
  llvm.store %ok, %pushed_field : i1, !ptr
  return
}

func.func private @quantopt_pop(%context: !ptr) {
  %field = llvm.getelementptr %context[0, 1, 5] : (!ptr) -> !ptr, !context
  %pushed = llvm.load %field : !ptr -> i1
  %false = arith.constant false
  llvm.store %false, %field : i1, !ptr
  %one = arith.constant 1 : i64
  %popped = llvm.alloca %one x !ptr : (i64) -> !ptr
  scf.if %pushed {
    func.call @cuCtxPopCurrent_v2(%context, %popped) : (!ptr, !ptr) -> ()
  }
  return
}

// Starts a call. The first one opens the device and loads the kernels.
func.func private @quantopt_enter(%context: !ptr, %oldest: i32, %newest: i32)
    attributes {no_inline} {
  %primary_field = llvm.getelementptr %context[0, 1, 1] : (!ptr) -> !ptr, !context
  %primary = llvm.load %primary_field : !ptr -> !ptr
  %is_closed = call @quantopt_is_null(%primary) : (!ptr) -> i1
  scf.if %is_closed {
    func.call @quantopt_open(%context, %oldest, %newest) : (!ptr, i32, i32) -> ()
  }
  call @quantopt_push(%context) : (!ptr) -> ()

  %kernels_field = llvm.getelementptr %context[0, 1, 2] : (!ptr) -> !ptr, !context
  %kernels = llvm.load %kernels_field : !ptr -> !ptr
  %is_empty = call @quantopt_is_null(%kernels) : (!ptr) -> i1
  scf.if %is_empty {
    %ptx = llvm.mlir.addressof @quantopt_ptx : !ptr
    func.call @cuModuleLoadData(%context, %kernels_field, %ptx)
        : (!ptr, !ptr, !ptr) -> ()
  }
  return
}

// Waits for the stream if a copy may still be using the host's memory.
func.func private @quantopt_wait(%context: !ptr) attributes {no_inline} {
  %field = llvm.getelementptr %context[0, 1, 6] : (!ptr) -> !ptr, !context
  %copied = llvm.load %field : !ptr -> i1
  %false = arith.constant false
  llvm.store %false, %field : i1, !ptr
  scf.if %copied {
    %stream = func.call @quantopt_stream(%context) : (!ptr) -> !ptr
    func.call @cuStreamSynchronize(%context, %stream) : (!ptr, !ptr) -> ()
  }
  return
}

// Ends a call. Kernels that use only the device's memory run on.
func.func private @quantopt_leave(%context: !ptr) attributes {no_inline} {
  call @quantopt_wait(%context) : (!ptr) -> ()
  %ok = call @quantopt_is_ok(%context) : (!ptr) -> i1
  scf.if %ok {
    func.call @quantopt_pop(%context) : (!ptr) -> ()
  }
  return
}

// Ends a call that has failed, and keeps its error.
func.func private @quantopt_abandon(%context: !ptr) {
  %error = llvm.load %context : !ptr -> !ptr
  call @quantopt_clear_error(%context) : (!ptr) -> ()
  call @quantopt_wait(%context) : (!ptr) -> ()
  call @quantopt_clear_error(%context) : (!ptr) -> ()
  call @quantopt_pop(%context) : (!ptr) -> ()
  llvm.store %error, %context : !ptr, !ptr
  return
}

func.func private @quantopt_finalize(%context: !ptr) {
  %primary_field = llvm.getelementptr %context[0, 1, 1] : (!ptr) -> !ptr, !context
  %primary = llvm.load %primary_field : !ptr -> !ptr
  %is_closed = call @quantopt_is_null(%primary) : (!ptr) -> i1
  cf.cond_br %is_closed, ^done, ^close

^close:
  call @quantopt_clear_error(%context) : (!ptr) -> ()
  call @quantopt_push(%context) : (!ptr) -> ()
  call @quantopt_release_slots(%context) : (!ptr) -> ()
  %kernels_field = llvm.getelementptr %context[0, 1, 2] : (!ptr) -> !ptr, !context
  %kernels = llvm.load %kernels_field : !ptr -> !ptr
  %is_empty = call @quantopt_is_null(%kernels) : (!ptr) -> i1
  scf.if %is_empty {
  } else {
    func.call @cuModuleUnload(%context, %kernels) : (!ptr, !ptr) -> ()
  }
  call @quantopt_clear_error(%context) : (!ptr) -> ()
  call @quantopt_pop(%context) : (!ptr) -> ()
  %device_field = llvm.getelementptr %context[0, 1, 4] : (!ptr) -> !ptr, !context
  %device = llvm.load %device_field : !ptr -> i32
  call @cuDevicePrimaryCtxRelease_v2(%context, %device) : (!ptr, i32) -> ()
  cf.br ^done

^done:
  return
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

func.func private @quantopt_allocate(%context: !ptr, %bytes: i64) -> !ptr {
  %one = arith.constant 1 : i64
  %field = llvm.alloca %one x !ptr : (i64) -> !ptr
  call @cuMemAlloc_v2(%context, %field, %bytes) : (!ptr, !ptr, i64) -> ()
  %ok = call @quantopt_is_ok(%context) : (!ptr) -> i1
  %given = llvm.load %field : !ptr -> !ptr
  %null = llvm.mlir.zero : !ptr
  %memory = llvm.select %ok, %given, %null : i1, !ptr
  return %memory : !ptr
}

func.func private @quantopt_release(%context: !ptr, %memory: !ptr) {
  call @cuMemFree_v2(%context, %memory) : (!ptr, !ptr) -> ()
  return
}

// Copies in any direction, in the order of the stream.
func.func private @quantopt_copy(%context: !ptr, %to: !ptr, %from: !ptr,
                                 %size: index) attributes {no_inline} {
  %bytes = arith.index_cast %size : index to i64
  %zero = arith.constant 0 : i64
  %has_bytes = arith.cmpi ne, %bytes, %zero : i64
  %moves = llvm.icmp "ne" %to, %from : !ptr
  %needed = arith.andi %has_bytes, %moves : i1
  scf.if %needed {
    %stream = func.call @quantopt_stream(%context) : (!ptr) -> !ptr
    func.call @cuMemcpyAsync(%context, %to, %from, %bytes, %stream)
        : (!ptr, !ptr, !ptr, i64, !ptr) -> ()
    %field = llvm.getelementptr %context[0, 1, 6] : (!ptr) -> !ptr, !context
    llvm.store %needed, %field : i1, !ptr
  }
  return
}

// Reads an attribute of 32 bits. Unlike its singular, this call accepts memory
// that the driver does not know.
func.func private @quantopt_describe(%context: !ptr, %pointer: !ptr, %key: i32)
    -> i32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %keys = llvm.alloca %one x i32 : (i32) -> !ptr
  %answer = llvm.alloca %one x i32 : (i32) -> !ptr
  %answers = llvm.alloca %one x !ptr : (i32) -> !ptr
  llvm.store %key, %keys : i32, !ptr
  llvm.store %zero, %answer : i32, !ptr
  llvm.store %answer, %answers : !ptr, !ptr
  call @cuPointerGetAttributes(%context, %one, %keys, %answers, %pointer)
      : (!ptr, i32, !ptr, !ptr, !ptr) -> ()
  %value = llvm.load %answer : !ptr -> i32
  return %value : i32
}

// Kernels use a caller's buffer in place if it is on their device and aligned
// to 16 bytes. Otherwise this gives them a slot.
func.func private @quantopt_map(%context: !ptr, %slot: index, %pointer: !ptr,
                                %size: index) -> !ptr attributes {no_inline} {
  %is_null = call @quantopt_is_null(%pointer) : (!ptr) -> i1
  cf.cond_br %is_null, ^stage, ^inspect

^inspect:
  // CU_POINTER_ATTRIBUTE_MEMORY_TYPE and _DEVICE_ORDINAL; CU_MEMORYTYPE_DEVICE.
  %type_key = arith.constant 2 : i32
  %owner_key = arith.constant 9 : i32
  %device_type = arith.constant 2 : i32
  %type = call @quantopt_describe(%context, %pointer, %type_key)
      : (!ptr, !ptr, i32) -> i32
  %owner = call @quantopt_describe(%context, %pointer, %owner_key)
      : (!ptr, !ptr, i32) -> i32
  %device_field = llvm.getelementptr %context[0, 1, 4] : (!ptr) -> !ptr, !context
  %device = llvm.load %device_field : !ptr -> i32
  %on_a_device = arith.cmpi eq, %type, %device_type : i32
  %is_ours = arith.cmpi eq, %owner, %device : i32
  %is_here = arith.andi %on_a_device, %is_ours : i1
  %low_bits = llvm.ptrtoint %pointer : !ptr to i4
  %zero = arith.constant 0 : i4
  %is_aligned = arith.cmpi eq, %low_bits, %zero : i4
  %in_place = arith.andi %is_here, %is_aligned : i1
  cf.cond_br %in_place, ^done(%pointer : !ptr), ^stage

^stage:
  %memory = call @quantopt_scratch(%context, %slot, %size)
      : (!ptr, index, index) -> !ptr
  cf.br ^done(%memory : !ptr)

^done(%mapped: !ptr):
  return %mapped : !ptr
}

// Copies a constant to its slot, once.
func.func private @quantopt_upload(%context: !ptr, %slot: index, %host: !ptr,
                                   %size: index) -> !ptr attributes {no_inline} {
  %field:2 = call @quantopt_slot(%context, %slot) : (!ptr, index) -> (!ptr, !ptr)
  %old = llvm.load %field#0 : !ptr -> !ptr
  %is_new = call @quantopt_is_null(%old) : (!ptr) -> i1
  cf.cond_br %is_new, ^copy, ^done(%old : !ptr)

^copy:
  %memory = call @quantopt_scratch(%context, %slot, %size)
      : (!ptr, index, index) -> !ptr
  call @quantopt_copy(%context, %memory, %host, %size)
      : (!ptr, !ptr, !ptr, index) -> ()
  %ok = call @quantopt_is_ok(%context) : (!ptr) -> i1
  cf.cond_br %ok, ^done(%memory : !ptr), ^undo

// The next call must not take the slot for filled.
^undo:
  %error = llvm.load %context : !ptr -> !ptr
  call @quantopt_clear_error(%context) : (!ptr) -> ()
  call @quantopt_release_slot(%context, %slot) : (!ptr, index) -> ()
  llvm.store %old, %field#0 : !ptr, !ptr
  llvm.store %error, %context : !ptr, !ptr
  cf.br ^done(%old : !ptr)

^done(%result: !ptr):
  return %result : !ptr
}

func.func private @quantopt_zeros(%context: !ptr, %slot: index, %size: index)
    -> !ptr attributes {no_inline} {
  %memory = call @quantopt_scratch(%context, %slot, %size)
      : (!ptr, index, index) -> !ptr
  %zero = arith.constant 0 : i32
  %bytes = arith.index_cast %size : index to i64
  %stream = call @quantopt_stream(%context) : (!ptr) -> !ptr
  call @cuMemsetD8Async(%context, %memory, %zero, %bytes, %stream)
      : (!ptr, !ptr, i32, i64, !ptr) -> ()
  return %memory : !ptr
}

// Shows the host's observer a table of counts.
func.func private @quantopt_report(%context: !ptr, %name: !ptr, %table: !ptr,
                                   %size: index) attributes {no_inline} {
  %one = arith.constant 1 : i64
  %bytes = arith.index_cast %size : index to i64
  %host = llvm.call @calloc(%one, %bytes) : (i64, i64) -> !ptr
  %missing = call @quantopt_is_null(%host) : (!ptr) -> i1
  scf.if %missing {
    %message = llvm.mlir.addressof @quantopt_no_memory : !ptr
    llvm.store %message, %context : !ptr, !ptr
  }
  call @quantopt_copy(%context, %host, %table, %size)
      : (!ptr, !ptr, !ptr, index) -> ()
  call @quantopt_wait(%context) : (!ptr) -> ()
  %ok = call @quantopt_is_ok(%context) : (!ptr) -> i1
  scf.if %ok {
    func.call @quantopt_observe_table(%name, %host) : (!ptr, !ptr) -> ()
  }
  llvm.call @free(%host) : (!ptr) -> ()
  return
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

// The slot caches the kernel's handle.
func.func private @quantopt_launch(
    %context: !ptr, %slot: index, %name: !ptr, %num_blocks: index,
    %num_threads: index, %shared_bytes: i32, %parameters: !ptr)
    attributes {no_inline} {
  %null = llvm.mlir.zero : !ptr
  %field:2 = call @quantopt_slot(%context, %slot) : (!ptr, index) -> (!ptr, !ptr)
  %cached = llvm.load %field#0 : !ptr -> !ptr
  %is_new = call @quantopt_is_null(%cached) : (!ptr) -> i1
  scf.if %is_new {
    %kernels_field = llvm.getelementptr %context[0, 1, 2] : (!ptr) -> !ptr, !context
    %kernels = llvm.load %kernels_field : !ptr -> !ptr
    func.call @cuModuleGetFunction(%context, %field#0, %kernels, %name)
        : (!ptr, !ptr, !ptr, !ptr) -> ()
    %found = llvm.load %field#0 : !ptr -> !ptr
    // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, which starts at 48 KB.
    %key = arith.constant 8 : i32
    func.call @cuFuncSetAttribute(%context, %found, %key, %shared_bytes)
        : (!ptr, !ptr, i32, i32) -> ()
    %ok = func.call @quantopt_is_ok(%context) : (!ptr) -> i1
    %kept = llvm.select %ok, %found, %null : i1, !ptr
    llvm.store %kept, %field#0 : !ptr, !ptr
  }

  %zero = arith.constant 0 : index
  %has_work = arith.cmpi ne, %num_blocks, %zero : index
  scf.if %has_work {
    // Too many blocks stay too many, so that the driver refuses them.
    %limit = arith.constant 0xFFFFFFFF : index
    %limited = arith.minui %num_blocks, %limit : index
    %blocks = arith.index_cast %limited : index to i32
    %threads = arith.index_cast %num_threads : index to i32
    %one = arith.constant 1 : i32
    %kernel = llvm.load %field#0 : !ptr -> !ptr
    %stream = func.call @quantopt_stream(%context) : (!ptr) -> !ptr
    func.call @cuLaunchKernel(%context, %kernel, %blocks, %one, %one, %threads,
                              %one, %one, %shared_bytes, %stream, %parameters, %null)
        : (!ptr, !ptr, i32, i32, i32, i32, i32, i32, i32, !ptr, !ptr, !ptr) -> ()
  }
  return
}
