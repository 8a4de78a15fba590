//===- Threads.mlir - The threads that share a kernel's tasks -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The caller works on the tasks too, and waits only for those that a worker has
// claimed, never for a worker itself. So a worker that is asleep, has lost its
// core or did not survive a fork costs speed and nothing else. OpenMP's barrier
// would wait for each of them.

llvm.func @clock_gettime(i32, !llvm.ptr) -> i32
llvm.func @getpid() -> i32
llvm.func @pthread_join(i64, !llvm.ptr) -> i32
llvm.func @sched_yield() -> i32
llvm.func @sem_init(!llvm.ptr, i32, i32) -> i32
llvm.func @sem_post(!llvm.ptr) -> i32
llvm.func @sem_wait(!llvm.ptr) -> i32
func.func private @pthread_create(!llvm.ptr, !llvm.ptr,
    (!llvm.ptr) -> !llvm.ptr, !llvm.ptr) -> i32

// In nanoseconds.
func.func private @quantopt_now() -> i64 attributes {no_inline} {
  %one = arith.constant 1 : i64
  %monotonic = arith.constant 1 : i32
  %billion = arith.constant 1000000000 : i64
  %memory = llvm.alloca %one x !llvm.array<2 x i64> : (i64) -> !llvm.ptr
  %0 = llvm.call @clock_gettime(%monotonic, %memory) : (i32, !llvm.ptr) -> i32
  %time = llvm.load %memory : !llvm.ptr -> !llvm.array<2 x i64>
  %seconds = llvm.extractvalue %time[0] : !llvm.array<2 x i64>
  %rest = llvm.extractvalue %time[1] : !llvm.array<2 x i64>
  %whole = arith.muli %seconds, %billion : i64
  %now = arith.addi %whole, %rest : i64
  return %now : i64
}

// Whether waiting since `start` has taken longer than waking a thread would.
func.func private @quantopt_is_overdue(%start: i64) -> i1 {
  %patience = arith.constant 100000 : i64
  %now = call @quantopt_now() : () -> i64
  %waited = arith.subi %now, %start : i64
  %overdue = arith.cmpi sgt, %waited, %patience : i64
  return %overdue : i1
}

func.func private @quantopt_job(%context: !llvm.ptr) -> !llvm.ptr {
  %job = llvm.getelementptr %context[0, 1, 2] : (!llvm.ptr) -> !llvm.ptr, !context
  return %job : !llvm.ptr
}

func.func private @quantopt_team(%context: !llvm.ptr) -> !llvm.ptr {
  %team = llvm.getelementptr %context[0, 1, 3] : (!llvm.ptr) -> !llvm.ptr, !context
  return %team : !llvm.ptr
}

// Runs the next task, if there is one. The job cannot end before that task has,
// so its fields stay as they are after the claim.
func.func private @quantopt_run_task(%context: !llvm.ptr) -> i1
    attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %job = call @quantopt_job(%context) : (!llvm.ptr) -> !llvm.ptr
  %left = llvm.atomicrmw sub %job, %one acquire : !llvm.ptr, i64
  %claimed = arith.cmpi sgt, %left, %zero : i64
  scf.if %claimed {
    %count_field = llvm.getelementptr %job[0, 1] : (!llvm.ptr) -> !llvm.ptr, !job
    %task_field = llvm.getelementptr %job[0, 2] : (!llvm.ptr) -> !llvm.ptr, !job
    %closure_field = llvm.getelementptr %job[0, 3] : (!llvm.ptr) -> !llvm.ptr, !job
    %done_field = llvm.getelementptr %job[0, 4] : (!llvm.ptr) -> !llvm.ptr, !job
    %count = llvm.load %count_field : !llvm.ptr -> i64
    %task = llvm.load %task_field : !llvm.ptr -> !llvm.ptr
    %closure = llvm.load %closure_field : !llvm.ptr -> !llvm.ptr
    %index = arith.subi %count, %left : i64
    %0 = llvm.call %task(%context, %index, %closure)
        : !llvm.ptr, (!llvm.ptr, i64, !llvm.ptr) -> i32
    %1 = llvm.atomicrmw add %done_field, %one release : !llvm.ptr, i64
  }
  return %claimed : i1
}

// A worker's life. It watches for tasks for a moment, which bridges the gap
// between two kernels, and then sleeps.
func.func private @quantopt_serve(%context: !llvm.ptr) -> !llvm.ptr {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %job = call @quantopt_job(%context) : (!llvm.ptr) -> !llvm.ptr
  %team = call @quantopt_team(%context) : (!llvm.ptr) -> !llvm.ptr
  %stop_field = llvm.getelementptr %team[0, 1] : (!llvm.ptr) -> !llvm.ptr, !team
  %semaphore = llvm.getelementptr %team[0, 2] : (!llvm.ptr) -> !llvm.ptr, !team
  cf.br ^work

^work:
  %has_worked = call @quantopt_run_task(%context) : (!llvm.ptr) -> i1
  cf.cond_br %has_worked, ^work, ^idle

^idle:
  %start = call @quantopt_now() : () -> i64
  cf.br ^watch

^watch:
  %left = llvm.load %job atomic monotonic {alignment = 8} : !llvm.ptr -> i64
  %has_tasks = arith.cmpi sgt, %left, %zero : i64
  cf.cond_br %has_tasks, ^work, ^count_time

^count_time:
  %overdue = call @quantopt_is_overdue(%start) : (i64) -> i1
  cf.cond_br %overdue, ^sleep, ^watch

^sleep:
  %0 = llvm.atomicrmw add %team, %one monotonic : !llvm.ptr, i64
  %1 = llvm.call @sem_wait(%semaphore) : (!llvm.ptr) -> i32
  %stop = llvm.load %stop_field atomic acquire {alignment = 8} : !llvm.ptr -> i64
  %stops = arith.cmpi ne, %stop, %zero : i64
  cf.cond_br %stops, ^end, ^work

^end:
  return %context : !llvm.ptr
}

func.func private @quantopt_post(%team: !llvm.ptr, %count: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %semaphore = llvm.getelementptr %team[0, 2] : (!llvm.ptr) -> !llvm.ptr, !team
  scf.for %i = %zero to %count step %one : i64 {
    %0 = llvm.call @sem_post(%semaphore) : (!llvm.ptr) -> i32
  }
  return
}

// Whether the workers were started by this process, and not before a fork.
func.func private @quantopt_has_workers(%team: !llvm.ptr) -> i1 {
  %owner_field = llvm.getelementptr %team[0, 3] : (!llvm.ptr) -> !llvm.ptr, !team
  %owner = llvm.load %owner_field : !llvm.ptr -> i32
  %process = llvm.call @getpid() : () -> i32
  %is_own = arith.cmpi eq, %owner, %process : i32
  return %is_own : i1
}

// Starts as many of the workers as the system allows.
func.func private @quantopt_start_workers(%context: !llvm.ptr, %threads: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %none = arith.constant 0 : i32
  %null = llvm.mlir.zero : !llvm.ptr
  %team = call @quantopt_team(%context) : (!llvm.ptr) -> !llvm.ptr
  %semaphore = llvm.getelementptr %team[0, 2] : (!llvm.ptr) -> !llvm.ptr, !team
  %owner_field = llvm.getelementptr %team[0, 3] : (!llvm.ptr) -> !llvm.ptr, !team
  %count_field = llvm.getelementptr %team[0, 4] : (!llvm.ptr) -> !llvm.ptr, !team
  %process = llvm.call @getpid() : () -> i32
  llvm.store %process, %owner_field : i32, !llvm.ptr
  llvm.store %zero, %team : i64, !llvm.ptr
  %0 = llvm.call @sem_init(%semaphore, %none, %none) : (!llvm.ptr, i32, i32) -> i32
  %serve = func.constant @quantopt_serve : (!llvm.ptr) -> !llvm.ptr
  %count = scf.for %i = %one to %threads step %one iter_args(%started = %zero)
      -> i64 : i64 {
    %handle = llvm.getelementptr %team[0, 5, %started]
        : (!llvm.ptr, i64) -> !llvm.ptr, !team
    %error = func.call @pthread_create(%handle, %null, %serve, %context)
        : (!llvm.ptr, !llvm.ptr, (!llvm.ptr) -> !llvm.ptr, !llvm.ptr) -> i32
    %is_running = arith.cmpi eq, %error, %none : i32
    %added = arith.extui %is_running : i1 to i64
    %next = arith.addi %started, %added : i64
    scf.yield %next : i64
  }
  llvm.store %count, %count_field : i64, !llvm.ptr
  return
}

func.func private @quantopt_wake_workers(%context: !llvm.ptr, %threads: i64) {
  %zero = arith.constant 0 : i64
  %team = call @quantopt_team(%context) : (!llvm.ptr) -> !llvm.ptr
  %exist = call @quantopt_has_workers(%team) : (!llvm.ptr) -> i1
  scf.if %exist {
    %sleepers = llvm.atomicrmw xchg %team, %zero monotonic : !llvm.ptr, i64
    func.call @quantopt_post(%team, %sleepers) : (!llvm.ptr, i64) -> ()
  } else {
    func.call @quantopt_start_workers(%context, %threads) : (!llvm.ptr, i64) -> ()
  }
  return
}

func.func private @quantopt_stop_workers(%context: !llvm.ptr) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %team = call @quantopt_team(%context) : (!llvm.ptr) -> !llvm.ptr
  %exist = call @quantopt_has_workers(%team) : (!llvm.ptr) -> i1
  scf.if %exist {
    %stop_field = llvm.getelementptr %team[0, 1] : (!llvm.ptr) -> !llvm.ptr, !team
    %count_field = llvm.getelementptr %team[0, 4] : (!llvm.ptr) -> !llvm.ptr, !team
    llvm.store %one, %stop_field atomic release {alignment = 8} : i64, !llvm.ptr
    %count = llvm.load %count_field : !llvm.ptr -> i64
    func.call @quantopt_post(%team, %count) : (!llvm.ptr, i64) -> ()
    scf.for %i = %zero to %count step %one : i64 {
      %field = llvm.getelementptr %team[0, 5, %i] : (!llvm.ptr, i64) -> !llvm.ptr, !team
      %handle = llvm.load %field : !llvm.ptr -> i64
      %0 = llvm.call @pthread_join(%handle, %null) : (i64, !llvm.ptr) -> i32
    }
  }
  return
}

// Begins a call. One that shared no tasks, as that for the results' sizes does,
// says nothing of the next.
func.func private @quantopt_begin_call(%context: !llvm.ptr) {
  %zero = arith.constant 0 : i64
  %team = call @quantopt_team(%context) : (!llvm.ptr) -> !llvm.ptr
  %work_field = llvm.getelementptr %team[0, 6] : (!llvm.ptr) -> !llvm.ptr, !team
  %last_field = llvm.getelementptr %team[0, 7] : (!llvm.ptr) -> !llvm.ptr, !team
  %work = llvm.load %work_field : !llvm.ptr -> i64
  %has_worked = arith.cmpi ne, %work, %zero : i64
  scf.if %has_worked {
    llvm.store %work, %last_field : i64, !llvm.ptr
    llvm.store %zero, %work_field : i64, !llvm.ptr
  }
  return
}

// Runs the job in the context. It wakes the workers only once this call has had
// enough work to be worth that, or if the last one had.
func.func private @quantopt_share(%context: !llvm.ptr, %threads: i64, %count: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %false = arith.constant false
  %job = call @quantopt_job(%context) : (!llvm.ptr) -> !llvm.ptr
  %team = call @quantopt_team(%context) : (!llvm.ptr) -> !llvm.ptr
  %done_field = llvm.getelementptr %job[0, 4] : (!llvm.ptr) -> !llvm.ptr, !job
  %work_field = llvm.getelementptr %team[0, 6] : (!llvm.ptr) -> !llvm.ptr, !team
  %last_field = llvm.getelementptr %team[0, 7] : (!llvm.ptr) -> !llvm.ptr, !team
  %work = llvm.load %work_field : !llvm.ptr -> i64
  %last = llvm.load %last_field : !llvm.ptr -> i64
  %credit = arith.maxsi %work, %last : i64
  %start = call @quantopt_now() : () -> i64
  %since = arith.subi %start, %credit : i64
  llvm.store %zero, %done_field atomic monotonic {alignment = 8} : i64, !llvm.ptr
  llvm.store %count, %job atomic release {alignment = 8} : i64, !llvm.ptr

  %own:2 = scf.while (%taken = %zero, %has_woken = %false) : (i64, i1) -> (i64, i1) {
    %is_awake = scf.if %has_woken -> i1 {
      scf.yield %has_woken : i1
    } else {
      %is_large = func.call @quantopt_is_overdue(%since) : (i64) -> i1
      scf.if %is_large {
        func.call @quantopt_wake_workers(%context, %threads) : (!llvm.ptr, i64) -> ()
      }
      scf.yield %is_large : i1
    }
    %has_run = func.call @quantopt_run_task(%context) : (!llvm.ptr) -> i1
    scf.condition(%has_run) %taken, %is_awake : i64, i1
  } do {
  ^bb0(%taken: i64, %is_awake: i1):
    %next = arith.addi %taken, %one : i64
    scf.yield %next, %is_awake : i64, i1
  }

  // The caller's own tasks show what all of them would have taken on one thread.
  %end = call @quantopt_now() : () -> i64
  %elapsed = arith.subi %end, %start : i64
  %taken = arith.maxsi %own#0, %one : i64
  %each = arith.divsi %elapsed, %taken : i64
  %all = arith.muli %each, %count : i64
  %total = arith.addi %work, %all : i64
  llvm.store %total, %work_field : i64, !llvm.ptr

  scf.while : () -> () {
    %done = llvm.load %done_field atomic acquire {alignment = 8} : !llvm.ptr -> i64
    %waits = arith.cmpi ne, %done, %count : i64
    scf.condition(%waits)
  } do {
    // The worker may be waiting for this very core.
    %overdue = func.call @quantopt_is_overdue(%end) : (i64) -> i1
    scf.if %overdue {
      %0 = llvm.call @sched_yield() : () -> i32
    }
    scf.yield
  }
  return
}

// Runs a task for each index below `size`, and returns whether all succeeded.
func.func private @quantopt_parallel(%context: !llvm.ptr, %task: !task,
                                     %closure: !llvm.ptr, %size: index) -> i1
    attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %count = arith.index_cast %size : index to i64
  %address = builtin.unrealized_conversion_cast %task : !task to !llvm.ptr
  %threads_field = llvm.getelementptr %context[0, 1, 0]
      : (!llvm.ptr) -> !llvm.ptr, !context
  %narrow_threads = llvm.load %threads_field : !llvm.ptr -> i32
  %threads = arith.extsi %narrow_threads : i32 to i64
  %useful = arith.minsi %threads, %count : i64
  %shared = arith.cmpi sgt, %useful, %one : i64
  scf.if %shared {
    %job = func.call @quantopt_job(%context) : (!llvm.ptr) -> !llvm.ptr
    %count_field = llvm.getelementptr %job[0, 1] : (!llvm.ptr) -> !llvm.ptr, !job
    %task_field = llvm.getelementptr %job[0, 2] : (!llvm.ptr) -> !llvm.ptr, !job
    %closure_field = llvm.getelementptr %job[0, 3] : (!llvm.ptr) -> !llvm.ptr, !job
    llvm.store %count, %count_field : i64, !llvm.ptr
    llvm.store %address, %task_field : !llvm.ptr, !llvm.ptr
    llvm.store %closure, %closure_field : !llvm.ptr, !llvm.ptr
    func.call @quantopt_share(%context, %threads, %count) : (!llvm.ptr, i64, i64) -> ()
  } else {
    scf.for %index = %zero to %count step %one : i64 {
      %0 = llvm.call %address(%context, %index, %closure)
          : !llvm.ptr, (!llvm.ptr, i64, !llvm.ptr) -> i32
    }
  }
  %succeeded = call @quantopt_is_ok(%context) : (!llvm.ptr) -> i1
  return %succeeded : i1
}
