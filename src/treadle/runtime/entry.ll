; The way from Python into a kernel: one CPython fast-call function, driven by a table.
;
; It accepts only exact NumPy arrays that match the table, and returns None once the kernel has run, False
; if it refused the arguments (Python then converts them or explains), or (fault, index, extent, address of
; the call record). Fault -1 is a workspace of `index` bytes that could not be had.
;
; The table, which signature.py writes, is an int64 array: the packed function, the workspace function, the
; ndarray type, the argument count and the slot count. Then for each argument its dtype object, required
; flags, item size and rank, followed for each dimension by (slot or -1, least, greatest). Then the number
; of pairs that must not overlap, and for each (first, second, whether they may be the same array).

%array = type { [$HEAD x i8], ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; 1 type, 2 data, 3 rank, 4 shape, 7 dtype, 8 flags
%call = type { ptr, ptr, i64, i64, i64, ptr }                          ; launch, pool, fault, index, extent, callback

@treadle_pool = global ptr null
@treadle_callback = global ptr null
; One workspace is kept between calls, for whichever thread swaps it out first. It starts with its size, in 64 bytes.
@kept = internal global ptr null
@format = internal constant [5 x i8] c"LLLL\00"
@nothing = internal constant [1 x i8] c"\00"

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyBool_FromLong(i64)
declare ptr @Py_BuildValue(ptr, ...)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal i64 @word(ptr %at, i64 %index) alwaysinline {
  %place = getelementptr i64, ptr %at, i64 %index
  %value = load i64, ptr %place
  ret i64 %value
}

; Check one array against its part of the table, filling in sizes. Gives its byte count, or -1.
define internal i64 @check(ptr %object, i64 %ndarray, ptr %row, ptr %slots) alwaysinline {
entry:
  %type.at = getelementptr %array, ptr %object, i64 0, i32 1
  %type = load i64, ptr %type.at
  %is.array = icmp eq i64 %type, %ndarray
  br i1 %is.array, label %header, label %refuse
header:
  %rank.at = getelementptr %array, ptr %object, i64 0, i32 3
  %shape.at = getelementptr %array, ptr %object, i64 0, i32 4
  %dtype.at = getelementptr %array, ptr %object, i64 0, i32 7
  %flags.at = getelementptr %array, ptr %object, i64 0, i32 8
  %rank.narrow = load i32, ptr %rank.at
  %rank = sext i32 %rank.narrow to i64
  %shape = load ptr, ptr %shape.at
  %dtype = load i64, ptr %dtype.at
  %flags.narrow = load i32, ptr %flags.at
  %flags = zext i32 %flags.narrow to i64
  %want.dtype = call i64 @word(ptr %row, i64 0)
  %want.flags = call i64 @word(ptr %row, i64 1)
  %item = call i64 @word(ptr %row, i64 2)
  %want.rank = call i64 @word(ptr %row, i64 3)
  %has.flags = and i64 %flags, %want.flags
  %dtype.fits = icmp eq i64 %dtype, %want.dtype
  %flags.fit = icmp eq i64 %has.flags, %want.flags
  %rank.fits = icmp eq i64 %rank, %want.rank
  %both = and i1 %dtype.fits, %flags.fit
  %all = and i1 %both, %rank.fits
  br i1 %all, label %dimension, label %refuse
dimension:
  %axis = phi i64 [0, %header], [%following, %extent.known], [%following, %size]
  %bytes = phi i64 [%item, %header], [%grown, %extent.known], [%grown, %size]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %extent.read, label %accept
extent.read:
  %extent = call i64 @word(ptr %shape, i64 %axis)
  %rule = getelementptr [3 x i64], ptr %row, i64 %axis, i64 4
  %slot = call i64 @word(ptr %rule, i64 0)
  %least = call i64 @word(ptr %rule, i64 1)
  %greatest = call i64 @word(ptr %rule, i64 2)
  %following = add i64 %axis, 1
  %grown = mul i64 %bytes, %extent
  %small = icmp slt i64 %extent, %least
  %large = icmp sgt i64 %extent, %greatest
  %wrong = or i1 %small, %large
  br i1 %wrong, label %refuse, label %extent.known
extent.known:
  %is.fixed = icmp slt i64 %slot, 0
  br i1 %is.fixed, label %dimension, label %size
size:
  %size.at = getelementptr i64, ptr %slots, i64 %slot
  %earlier = load i64, ptr %size.at
  store i64 %extent, ptr %size.at
  %is.first = icmp slt i64 %earlier, 0
  %agrees = icmp eq i64 %earlier, %extent
  %consistent = or i1 %is.first, %agrees
  br i1 %consistent, label %dimension, label %refuse
accept:
  ret i64 %bytes
refuse:
  ret i64 -1
}

; Whether no listed pair of arrays overlaps.
define internal i1 @apart(ptr %list, ptr %slots, ptr %lengths) alwaysinline {
entry:
  %count = load i64, ptr %list
  br label %next
next:
  %at = phi i64 [0, %entry], [%following, %pair]
  %more = icmp ult i64 %at, %count
  br i1 %more, label %pair, label %out
pair:
  %row = getelementptr [3 x i64], ptr %list, i64 %at, i64 1
  %first = call i64 @word(ptr %row, i64 0)
  %second = call i64 @word(ptr %row, i64 1)
  %may.be.same = call i64 @word(ptr %row, i64 2)
  %a = call i64 @word(ptr %slots, i64 %first)
  %b = call i64 @word(ptr %slots, i64 %second)
  %a.length = call i64 @word(ptr %lengths, i64 %first)
  %b.length = call i64 @word(ptr %lengths, i64 %second)
  %a.to.b = sub i64 %b, %a
  %b.to.a = sub i64 %a, %b
  %b.inside = icmp ult i64 %a.to.b, %a.length
  %a.inside = icmp ult i64 %b.to.a, %b.length
  %a.filled = icmp ne i64 %a.length, 0
  %b.filled = icmp ne i64 %b.length, 0
  %inside = or i1 %a.inside, %b.inside
  %filled = and i1 %a.filled, %b.filled
  %overlap = and i1 %inside, %filled
  %same.start = icmp eq i64 %a, %b
  %same.length = icmp eq i64 %a.length, %b.length
  %permitted = icmp ne i64 %may.be.same, 0
  %same = and i1 %same.start, %same.length
  %in.place = and i1 %same, %permitted
  %unsafe = select i1 %in.place, i1 false, i1 %overlap
  %following = add i64 %at, 1
  br i1 %unsafe, label %out, label %next
out:
  %fine = phi i1 [true, %next], [false, %pair]
  ret i1 %fine
}

; Whole huge pages, where the system gives them, keep a packed panel free of cache and TLB conflicts.
define internal ptr @allocate(i64 %size) {
entry:
  %result = alloca ptr
  %error = call i32 @posix_memalign(ptr %result, i64 2097152, i64 %size)
  %fine = icmp eq i32 %error, 0
  br i1 %fine, label %advise, label %none
advise:
  %memory = load ptr, ptr %result
  call i32 @madvise(ptr %memory, i64 %size, i32 $HUGE_PAGES)
  store i64 %size, ptr %memory
  ret ptr %memory
none:
  ret ptr null
}

; Keep a workspace for the next call, unless one is kept already or it is over 256 MiB.
define internal void @release(ptr %memory) alwaysinline {
entry:
  %is.none = icmp eq ptr %memory, null
  br i1 %is.none, label %out, label %weigh
weigh:
  %size = load i64, ptr %memory
  %modest = icmp ule i64 %size, 268435456
  br i1 %modest, label %hold, label %drop
hold:
  %swap = cmpxchg ptr @kept, ptr null, ptr %memory release monotonic
  %is.held = extractvalue {ptr, i1} %swap, 1
  br i1 %is.held, label %out, label %drop
out:
  ret void
drop:
  call void @free(ptr %memory)
  ret void
}

define ptr @treadle_call(ptr %self, ptr %args, i64 %given) {
entry:
  %record = alloca %call
  %table.at = getelementptr %array, ptr %self, i64 0, i32 2
  %table = load ptr, ptr %table.at
  %ndarray = call i64 @word(ptr %table, i64 2)
  %count = call i64 @word(ptr %table, i64 3)
  %slot.count = call i64 @word(ptr %table, i64 4)
  %slots = alloca i64, i64 %slot.count
  %lengths = alloca i64, i64 %count
  %slot.bytes = mul i64 %slot.count, 8
  call void @llvm.memset.p0.i64(ptr %slots, i8 -1, i64 %slot.bytes, i1 false)
  %rows = getelementptr i64, ptr %table, i64 5
  %counted = icmp eq i64 %given, %count
  br i1 %counted, label %next, label %refuse
next:
  %at = phi i64 [0, %entry], [%following, %note]
  %row = phi ptr [%rows, %entry], [%next.row, %note]
  %more = icmp ult i64 %at, %count
  br i1 %more, label %argument, label %overlaps
argument:
  %object.at = getelementptr ptr, ptr %args, i64 %at
  %object = load ptr, ptr %object.at
  %length = call i64 @check(ptr %object, i64 %ndarray, ptr %row, ptr %slots)
  %fits = icmp sge i64 %length, 0
  br i1 %fits, label %note, label %refuse
note:
  %data.at = getelementptr %array, ptr %object, i64 0, i32 2
  %data = load i64, ptr %data.at
  %slot = getelementptr i64, ptr %slots, i64 %at
  %length.at = getelementptr i64, ptr %lengths, i64 %at
  store i64 %data, ptr %slot
  store i64 %length, ptr %length.at
  %rank = call i64 @word(ptr %row, i64 3)
  %next.row = getelementptr [3 x i64], ptr %row, i64 %rank, i64 4
  %following = add i64 %at, 1
  br label %next
overlaps:
  %separate = call i1 @apart(ptr %row, ptr %slots, ptr %lengths)
  br i1 %separate, label %measure, label %refuse
refuse:
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
measure:
  %pool = load ptr, ptr @treadle_pool
  %threads = load i64, ptr %pool
  %sizer.at = getelementptr ptr, ptr %table, i64 1
  %sizer = load ptr, ptr %sizer.at
  %needed = call i64 %sizer(ptr %slots, i64 %threads)
  %needs.none = icmp eq i64 %needed, 0
  br i1 %needs.none, label %run, label %take
take:
  %old = atomicrmw xchg ptr @kept, ptr null acquire
  %whole = add i64 %needed, 64
  %is.vacant = icmp eq ptr %old, null
  br i1 %is.vacant, label %grow, label %compare
compare:
  %old.size = load i64, ptr %old
  %enough = icmp ule i64 %whole, %old.size
  br i1 %enough, label %run, label %grow
grow:
  call void @free(ptr %old)
  %last = or i64 %whole, 2097151
  %new.size = add i64 %last, 1
  %new = call ptr @allocate(i64 %new.size)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %no.memory, label %run
no.memory:
  %shortage = call ptr (ptr, ...) @Py_BuildValue(ptr @format, i64 -1, i64 %needed, i64 0, ptr %record)
  ret ptr %shortage
run:
  %memory = phi ptr [null, %measure], [%old, %compare], [%new, %grow]
  %workspace = getelementptr i8, ptr %memory, i64 64
  %with.pool = insertvalue %call {ptr @treadle_launch, ptr null, i64 0, i64 0, i64 0, ptr null}, ptr %pool, 1
  %callback = load ptr, ptr @treadle_callback
  %filled = insertvalue %call %with.pool, ptr %callback, 5
  store %call %filled, ptr %record
  %kernel = load ptr, ptr %table
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %slots, ptr %workspace, ptr %record)
  call void @PyEval_RestoreThread(ptr %thread)
  call void @release(ptr %memory)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %success, label %fault
success:
  %none = call ptr (ptr, ...) @Py_BuildValue(ptr @nothing)
  ret ptr %none
fault:
  %number = call i64 @word(ptr %record, i64 2)
  %index = call i64 @word(ptr %record, i64 3)
  %extent = call i64 @word(ptr %record, i64 4)
  %report = call ptr (ptr, ...) @Py_BuildValue(ptr @format, i64 %number, i64 %index, i64 %extent, ptr %record)
  ret ptr %report
}
