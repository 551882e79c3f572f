; The thread pool.
;
; A job's range is cut into chunks, and each thread is dealt a run of them. A thread claims chunks from its
; own run first, so that repeated calls find their data in the same cache, and then from the others'. The
; caller works too, and waits for chunks, not for workers: a worker that the system is not running delays
; nothing that it has not claimed. A job cannot end while a claimed chunk is unreported, so a thread reads
; the job's description only after a claim. A second caller, or a nested one, runs its job alone.
;
; A pool with a team has no workers of its own. It borrows those of an OpenMP library for each job.
;
; native.py allocates the pool, zeroed, and fills in `threads` and the team. Fields that different threads write lie
; 128 bytes apart.

%pool = type {
  i64, i32, i32, {ptr, ptr, [96 x i8]},     ; 0 threads, 1 busy, 2 started, 3 a team's `fork` and `rank`
  ptr, ptr, i64, i64, i64, [11 x i64],      ; 4 task, 5 closure, 6 steps, 7 chunks, 8 epoch, 9 floating-point mode
  i64, i32, [116 x i8],                     ; 10 chunks done, 11 status
  i32, [124 x i8],                          ; 13 sleepers
  [128 x i8], [128 x i8],                   ; 15 mutex, 16 condition
  [0 x %place] }                            ; 17
%place = type { i64, ptr, i64, [104 x i8] }  ; run (next chunk in the low half, end in the high), pool, number

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare void @llvm.x86.sse2.pause()
declare void @llvm.aarch64.hint(i32)
declare i64 @llvm.smin.i64(i64, i64)

; How this thread rounds, and whether it flushes subnormals: `i64 @mode()` and `void @set.mode(i64)`.
$MODES

; One turn of a spin: mostly a pause, now and then a chance for another thread to run.
define internal void @relax(i64 %turn) {
  %phase = and i64 %turn, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %pause
yield:
  call i32 @sched_yield()
  ret void
pause:
  call void $PAUSE
  ret void
}

define internal void @follow(i64 %wanted) alwaysinline {
  %own = call i64 @mode()
  %same = icmp eq i64 %own, %wanted
  br i1 %same, label %out, label %change
change:
  call void @set.mode(i64 %wanted)
  br label %out
out:
  ret void
}

; Claim and run chunks of one seat's run until none is left, then report them.
define internal void @drain(ptr %p, i64 %seat, i64 %worker) {
entry:
  %run.at = getelementptr %pool, ptr %p, i64 0, i32 17, i64 %seat, i32 0
  br label %look
look:
  %count = phi i64 [0, %entry], [%count, %claim], [%more, %work], [%more, %failed]
  %run = load atomic i64, ptr %run.at monotonic, align 8
  %next = and i64 %run, 4294967295
  %end = lshr i64 %run, 32
  %left = icmp ult i64 %next, %end
  br i1 %left, label %claim, label %empty
claim:
  %after = add i64 %run, 1
  %swap = cmpxchg ptr %run.at, i64 %run, i64 %after acquire monotonic
  %won = extractvalue {i64, i1} %swap, 1
  br i1 %won, label %work, label %look
work:
  %mode.at = getelementptr %pool, ptr %p, i64 0, i32 9
  %mode = load i64, ptr %mode.at
  call void @follow(i64 %mode)
  %task.at = getelementptr %pool, ptr %p, i64 0, i32 4
  %closure.at = getelementptr %pool, ptr %p, i64 0, i32 5
  %steps.at = getelementptr %pool, ptr %p, i64 0, i32 6
  %chunks.at = getelementptr %pool, ptr %p, i64 0, i32 7
  %task = load ptr, ptr %task.at
  %closure = load ptr, ptr %closure.at
  %steps = load i64, ptr %steps.at
  %chunks = load i64, ptr %chunks.at
  %low = mul i64 %next, %steps
  %high = add i64 %low, %steps
  %begin = udiv i64 %low, %chunks
  %stop = udiv i64 %high, %chunks
  %status = call i32 %task(ptr %closure, i64 %begin, i64 %stop, i64 %worker)
  %more = add i64 %count, 1
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %look, label %failed
failed:
  %status.at = getelementptr %pool, ptr %p, i64 0, i32 11
  store atomic i32 %status, ptr %status.at monotonic, align 4
  br label %look
empty:
  %idle = icmp eq i64 %count, 0
  br i1 %idle, label %out, label %report
report:
  %done.at = getelementptr %pool, ptr %p, i64 0, i32 10
  atomicrmw add ptr %done.at, i64 %count release
  br label %out
out:
  ret void
}

define internal void @help(ptr %p, i64 %worker, i64 %threads) {
entry:
  br label %visit
visit:
  %offset = phi i64 [0, %entry], [%following, %visit]
  %sum = add i64 %worker, %offset
  %seat = urem i64 %sum, %threads
  call void @drain(ptr %p, i64 %seat, i64 %worker)
  %following = add i64 %offset, 1
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %visit, label %out
out:
  ret void
}

; A worker spins for a fraction of a millisecond after each job, then sleeps until the epoch changes.
define internal ptr @worker(ptr %seat) {
entry:
  %pool.at = getelementptr %place, ptr %seat, i64 0, i32 1
  %number.at = getelementptr %place, ptr %seat, i64 0, i32 2
  %p = load ptr, ptr %pool.at
  %number = load i64, ptr %number.at
  %threads = load i64, ptr %p
  %epoch.at = getelementptr %pool, ptr %p, i64 0, i32 8
  %sleepers.at = getelementptr %pool, ptr %p, i64 0, i32 13
  %mutex = getelementptr %pool, ptr %p, i64 0, i32 15
  %condition = getelementptr %pool, ptr %p, i64 0, i32 16
  br label %watch
watch:
  %seen = phi i64 [0, %entry], [%epoch, %work], [%seen, %spin], [%seen, %wake]
  %turn = phi i64 [0, %entry], [0, %work], [%later, %spin], [0, %wake]
  %epoch = load atomic i64, ptr %epoch.at acquire, align 8
  %same = icmp eq i64 %epoch, %seen
  br i1 %same, label %spin, label %work
work:
  call void @help(ptr %p, i64 %number, i64 %threads)
  br label %watch
spin:
  call void @relax(i64 %turn)
  %later = add i64 %turn, 1
  %patient = icmp ult i64 %later, 16384
  br i1 %patient, label %watch, label %retire
retire:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers.at, i32 1 seq_cst
  br label %check
check:
  %now = load atomic i64, ptr %epoch.at seq_cst, align 8
  %quiet = icmp eq i64 %now, %seen
  br i1 %quiet, label %sleep, label %wake
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %check
wake:
  atomicrmw sub ptr %sleepers.at, i32 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %watch
}

define internal void @member(ptr %p) {
  %rank.at = getelementptr %pool, ptr %p, i64 0, i32 3, i32 1
  %rank = load ptr, ptr %rank.at
  %narrow = call i32 %rank()
  %number = zext i32 %narrow to i64
  %threads = load i64, ptr %p
  %mode = call i64 @mode()
  call void @help(ptr %p, i64 %number, i64 %threads)
  call void @follow(i64 %mode)
  ret void
}

; A thread that cannot be made is done without: the others take its runs.
define internal void @start(ptr %p, i64 %threads) {
entry:
  %id.at = alloca i64
  %mutex = getelementptr %pool, ptr %p, i64 0, i32 15
  %condition = getelementptr %pool, ptr %p, i64 0, i32 16
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  br label %make
make:
  %number = phi i64 [1, %entry], [%following, %made]
  %seat = getelementptr %pool, ptr %p, i64 0, i32 17, i64 %number
  %pool.at = getelementptr %place, ptr %seat, i64 0, i32 1
  %number.at = getelementptr %place, ptr %seat, i64 0, i32 2
  store ptr %p, ptr %pool.at
  store i64 %number, ptr %number.at
  %error = call i32 @pthread_create(ptr %id.at, ptr null, ptr @worker, ptr %seat)
  %fine = icmp eq i32 %error, 0
  br i1 %fine, label %made, label %out
made:
  %id = load i64, ptr %id.at
  call i32 @pthread_detach(i64 %id)
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %make, label %out
out:
  ret void
}

; Run task(closure, begin, end, worker) over the steps 0 to `steps`. Gives 0, or the status of a failed chunk.
define i32 @treadle_launch(ptr %p, ptr %task, ptr %closure, i64 %steps) {
entry:
  %threads = load i64, ptr %p
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %steps)
  %shareable = icmp sgt i64 %useful, 1
  br i1 %shareable, label %reserve, label %alone
reserve:
  %busy.at = getelementptr %pool, ptr %p, i64 0, i32 1
  %was.busy = atomicrmw xchg ptr %busy.at, i32 1 acquire
  %ours = icmp eq i32 %was.busy, 0
  br i1 %ours, label %prepare, label %alone
alone:
  %own.status = call i32 %task(ptr %closure, i64 0, i64 %steps, i64 0)
  ret i32 %own.status
prepare:
  %started.at = getelementptr %pool, ptr %p, i64 0, i32 2
  %started = load i32, ptr %started.at
  %fork.at = getelementptr %pool, ptr %p, i64 0, i32 3, i32 0
  %fork = load ptr, ptr %fork.at
  %owns = icmp eq ptr %fork, null
  %never = icmp eq i32 %started, 0
  %fresh = and i1 %never, %owns
  br i1 %fresh, label %first, label %describe
first:
  store i32 1, ptr %started.at
  call void @start(ptr %p, i64 %threads)
  br label %describe
describe:
  %most = mul i64 %threads, 16
  %chunks = call i64 @llvm.smin.i64(i64 %steps, i64 %most)
  %task.at = getelementptr %pool, ptr %p, i64 0, i32 4
  %closure.at = getelementptr %pool, ptr %p, i64 0, i32 5
  %steps.at = getelementptr %pool, ptr %p, i64 0, i32 6
  %chunks.at = getelementptr %pool, ptr %p, i64 0, i32 7
  %done.at = getelementptr %pool, ptr %p, i64 0, i32 10
  %status.at = getelementptr %pool, ptr %p, i64 0, i32 11
  %mode.at = getelementptr %pool, ptr %p, i64 0, i32 9
  %mode = call i64 @mode()
  store i64 %mode, ptr %mode.at
  store ptr %task, ptr %task.at
  store ptr %closure, ptr %closure.at
  store i64 %steps, ptr %steps.at
  store i64 %chunks, ptr %chunks.at
  store atomic i64 0, ptr %done.at monotonic, align 8
  store atomic i32 0, ptr %status.at monotonic, align 4
  %rounding = sub i64 %threads, 1
  br label %deal
deal:
  %seat = phi i64 [0, %describe], [%following, %deal]
  %from = phi i64 [0, %describe], [%to, %deal]
  %following = add i64 %seat, 1
  %share = mul i64 %following, %chunks
  %rounded = add i64 %share, %rounding
  %to = udiv i64 %rounded, %threads
  %high = shl i64 %to, 32
  %run = or i64 %high, %from
  %run.at = getelementptr %pool, ptr %p, i64 0, i32 17, i64 %seat, i32 0
  store atomic i64 %run, ptr %run.at release, align 8
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %deal, label %dealt
dealt:
  br i1 %owns, label %announce, label %borrow
borrow:
  %count = trunc i64 %threads to i32
  call void %fork(ptr @member, ptr %p, i32 %count, i32 0)
  br label %out
announce:
  %epoch.at = getelementptr %pool, ptr %p, i64 0, i32 8
  %sleepers.at = getelementptr %pool, ptr %p, i64 0, i32 13
  atomicrmw add ptr %epoch.at, i64 1 seq_cst
  %sleepers = load atomic i32, ptr %sleepers.at seq_cst, align 4
  %awake = icmp eq i32 %sleepers, 0
  br i1 %awake, label %work, label %wake
wake:
  %mutex = getelementptr %pool, ptr %p, i64 0, i32 15
  %condition = getelementptr %pool, ptr %p, i64 0, i32 16
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %work
work:
  call void @help(ptr %p, i64 0, i64 %threads)
  br label %wait
wait:
  %turn = phi i64 [0, %work], [%later, %spin]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %finished = icmp eq i64 %done, %chunks
  br i1 %finished, label %out, label %spin
spin:
  call void @relax(i64 %turn)
  %later = add i64 %turn, 1
  br label %wait
out:
  %status = load atomic i32, ptr %status.at monotonic, align 4
  store atomic i32 0, ptr %busy.at release, align 4
  ret i32 %status
}
