; Interprets a model's plan. It is itself a kernel, whose first argument is the registers.
;
; plan.py lists the instructions, each of five words. The first registers are the runner's own: 0 the address of the
; code, 1 null or room for the nanoseconds of each call, 2 the most bytes to hold, 3 those held, 4 whether to stop once
; the sizes are known, 5 the current instruction, 6 null or the pool to use, 7 the most arguments of any call, and from
; 8 the slot for the kernels' scratch memory. A slot is its address, its capacity, the bytes last asked for, and the
; start of its mapping. In a CALL, `a` is the address of a row: the packed function, its workspace function, the
; argument count, and then a register for each argument, or its complement to pass that register's address.

declare i32 @clock_gettime(i32, ptr)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @madvise(ptr, i64, i32)
declare ptr @memcpy(ptr, ptr, i64)

define internal i64 @word(ptr %at, i64 %index) alwaysinline {
  %place = getelementptr i64, ptr %at, i64 %index
  %value = load i64, ptr %place
  ret i64 %value
}

define internal void @set(ptr %at, i64 %index, i64 %value) alwaysinline {
  %place = getelementptr i64, ptr %at, i64 %index
  store i64 %value, ptr %place
  ret void
}

define internal i64 @now(ptr %time) {
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %seconds = call i64 @word(ptr %time, i64 0)
  %rest = call i64 @word(ptr %time, i64 1)
  %scaled = mul i64 %seconds, 1000000000
  %total = add i64 %scaled, %rest
  ret i64 %total
}

; A mapping has a huge page to spare, so that a large slot can start on one.
define internal void @release(ptr %r, ptr %slot) {
entry:
  %capacity = call i64 @word(ptr %slot, i64 1)
  %is.empty = icmp eq i64 %capacity, 0
  br i1 %is.empty, label %out, label %unmap
unmap:
  %start.at = getelementptr ptr, ptr %slot, i64 3
  %start = load ptr, ptr %start.at
  %length = add i64 %capacity, 2097152
  call i32 @munmap(ptr %start, i64 %length)
  %held = call i64 @word(ptr %r, i64 3)
  %left = sub i64 %held, %capacity
  call void @set(ptr %r, i64 3, i64 %left)
  call void @set(ptr %slot, i64 1, i64 0)
  br label %out
out:
  ret void
}

define void @treadle.runner.release(ptr %r, i64 %number) {
  %slot = getelementptr i64, ptr %r, i64 %number
  call void @release(ptr %r, ptr %slot)
  ret void
}

; Whether the slot now holds `bytes`. It grows by a quarter more than that, or twice over if it keeps its content.
define internal i1 @reserve(ptr %r, ptr %slot, i64 %bytes, i64 %kept) {
entry:
  call void @set(ptr %slot, i64 2, i64 %bytes)
  %capacity = call i64 @word(ptr %slot, i64 1)
  %fits = icmp slt i64 %bytes, %capacity
  br i1 %fits, label %fine, label %weigh
weigh:
  %budget = call i64 @word(ptr %r, i64 2)
  %held = call i64 @word(ptr %r, i64 3)
  %others = sub i64 %held, %capacity
  %room = sub i64 %budget, %others
  %allowed = icmp sle i64 %bytes, %room
  br i1 %allowed, label %map, label %short
map:
  %keeps = icmp sgt i64 %kept, 0
  %quarter = lshr i64 %bytes, 2
  %more = select i1 %keeps, i64 %bytes, i64 %quarter
  %grown = add i64 %bytes, %more
  %wanted = call i64 @llvm.smin.i64(i64 %grown, i64 %room)
  %is.large = icmp sge i64 %bytes, 131072
  %mask = select i1 %is.large, i64 2097151, i64 65535
  %last = or i64 %wanted, %mask
  %size = add i64 %last, 1
  %length = add i64 %size, 2097152
  %start = call ptr @mmap(ptr null, i64 %length, i32 $PROTECTION, i32 $MAPPING, i32 -1, i64 0)
  %number = ptrtoint ptr %start to i64
  %failed = icmp eq i64 %number, -1
  br i1 %failed, label %short, label %move
move:
  %negated = sub i64 0, %number
  %gap = and i64 %negated, 2097151
  %memory = getelementptr i8, ptr %start, i64 %gap
  %advice = select i1 %is.large, i32 $HUGE_PAGES, i32 $SMALL_PAGES
  call i32 @madvise(ptr %memory, i64 %size, i32 %advice)
  %old = load ptr, ptr %slot
  call ptr @memcpy(ptr %memory, ptr %old, i64 %kept)
  call void @release(ptr %r, ptr %slot)
  store ptr %memory, ptr %slot
  call void @set(ptr %slot, i64 1, i64 %size)
  call void @set(ptr %slot, i64 3, i64 %number)
  %total = add i64 %others, %size
  call void @set(ptr %r, i64 3, i64 %total)
  br label %fine
fine:
  ret i1 true
short:
  ret i1 false
}

define internal i64 @product(i64 %a, i64 %b) alwaysinline {
  %pair = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %a, i64 %b)
  %plain = extractvalue {i64, i1} %pair, 0
  %overflows = extractvalue {i64, i1} %pair, 1
  %signs = xor i64 %a, %b
  %sign = ashr i64 %signs, 63
  %end = xor i64 %sign, 9223372036854775807
  %result = select i1 %overflows, i64 %end, i64 %plain
  ret i64 %result
}

define internal i64 @quotient(i64 %a, i64 %b) {
entry:
  %shifted = add i64 %b, 1
  %is.plain = icmp ugt i64 %shifted, 1
  br i1 %is.plain, label %divide, label %scale
scale:
  %scaled = call i64 @product(i64 %a, i64 %b)
  ret i64 %scaled
divide:
  %cut = sdiv i64 %a, %b
  %rest = srem i64 %a, %b
  %signs = xor i64 %rest, %b
  %is.inexact = icmp ne i64 %rest, 0
  %differ = icmp slt i64 %signs, 0
  %is.above = and i1 %is.inexact, %differ
  %step = sext i1 %is.above to i64
  %result = add i64 %cut, %step
  ret i64 %result
}

define i64 @treadle.runner.workspace(ptr %slots, i64 %threads) {
  ret i64 0
}

define i32 @treadle.runner.packed(ptr %slots, ptr %workspace, ptr %call) {
entry:
  %time = alloca [2 x i64]
  %r = load ptr, ptr %slots
  %code = load ptr, ptr %r
  %times.at = getelementptr ptr, ptr %r, i64 1
  %times = load ptr, ptr %times.at
  %is.timed = icmp ne ptr %times, null
  %own.pool = call i64 @word(ptr %r, i64 6)
  %usual.pool = call i64 @word(ptr %call, i64 1)
  %has.pool = icmp ne i64 %own.pool, 0
  %pool.number = select i1 %has.pool, i64 %own.pool, i64 %usual.pool
  call void @set(ptr %call, i64 1, i64 %pool.number)
  %pool = inttoptr i64 %pool.number to ptr
  %threads = load i64, ptr %pool
  %widest = call i64 @word(ptr %r, i64 7)
  %passed = alloca i64, i64 %widest
  %scratch = getelementptr i64, ptr %r, i64 8
  br label %fetch
fetch:
  %at = phi i64 [0, %entry], [%following, %next], [%target, %jump]
  call void @set(ptr %r, i64 5, i64 %at)
  %instruction = getelementptr [5 x i64], ptr %code, i64 %at
  %following = add i64 %at, 1
  %op = call i64 @word(ptr %instruction, i64 0)
  %d = call i64 @word(ptr %instruction, i64 1)
  %first = call i64 @word(ptr %instruction, i64 2)
  %own = getelementptr i64, ptr %r, i64 %d
  switch i64 %op, label %operands [i64 11, label %argument  i64 18, label %kernel  i64 19, label %sized  i64 20, label %done]
operands:
  %second = call i64 @word(ptr %instruction, i64 3)
  %a = call i64 @word(ptr %r, i64 %first)
  %b = call i64 @word(ptr %r, i64 %second)
  %address = inttoptr i64 %a to ptr
  %holds = icmp ne i64 %a, 0
  switch i64 %op, label %done [
    i64 0, label %add  i64 1, label %sub  i64 2, label %mul  i64 3, label %div  i64 4, label %mod  i64 5, label %min
    i64 6, label %max  i64 7, label %less  i64 8, label %equal  i64 9, label %pick  i64 10, label %add
    i64 12, label %read  i64 13, label %check  i64 14, label %room  i64 15, label %swap  i64 16, label %copy
    i64 17, label %jump]
add:
  %sum = call i64 @llvm.sadd.sat.i64(i64 %a, i64 %b)
  br label %store
sub:
  %difference = call i64 @llvm.ssub.sat.i64(i64 %a, i64 %b)
  br label %store
mul:
  %times.b = call i64 @product(i64 %a, i64 %b)
  br label %store
div:
  %whole = call i64 @quotient(i64 %a, i64 %b)
  br label %store
mod:
  %count = call i64 @quotient(i64 %a, i64 %b)
  %taken = mul i64 %count, %b
  %left = sub i64 %a, %taken
  %shifted = add i64 %b, 1
  %is.plain = icmp ugt i64 %shifted, 1
  %remainder = select i1 %is.plain, i64 %left, i64 0
  br label %store
min:
  %least = call i64 @llvm.smin.i64(i64 %a, i64 %b)
  br label %store
max:
  %greatest = call i64 @llvm.smax.i64(i64 %a, i64 %b)
  br label %store
less:
  %is.less = icmp slt i64 %a, %b
  %below = zext i1 %is.less to i64
  br label %store
equal:
  %is.equal = icmp eq i64 %a, %b
  %same = zext i1 %is.equal to i64
  br label %store
pick:
  %third = call i64 @word(ptr %instruction, i64 4)
  %c = call i64 @word(ptr %r, i64 %third)
  %picked = select i1 %holds, i64 %b, i64 %c
  br label %store
argument:
  %position = add i64 %first, 1
  %given = call i64 @word(ptr %slots, i64 %position)
  br label %store
read:
  %found = load i64, ptr %address
  br label %store
store:
  %value = phi i64 [%sum, %add], [%difference, %sub], [%times.b, %mul], [%whole, %div], [%remainder, %mod],
    [%least, %min], [%greatest, %max], [%below, %less], [%same, %equal], [%picked, %pick], [%given, %argument],
    [%found, %read]
  store i64 %value, ptr %own
  br label %next
check:
  br i1 %holds, label %next, label %fault
room:
  %has.room = call i1 @reserve(ptr %r, ptr %own, i64 %a, i64 %b)
  br i1 %has.room, label %next, label %short
swap:
  %other = getelementptr i64, ptr %r, i64 %first
  %one.slot = load [4 x i64], ptr %own
  %other.slot = load [4 x i64], ptr %other
  store [4 x i64] %other.slot, ptr %own
  store [4 x i64] %one.slot, ptr %other
  br label %next
copy:
  %destination = load ptr, ptr %own
  call ptr @memcpy(ptr %destination, ptr %address, i64 %b)
  br label %next
jump:
  %target = select i1 %holds, i64 %following, i64 %d
  br label %fetch
sized:
  %stops = call i64 @word(ptr %r, i64 4)
  %goes.on = icmp eq i64 %stops, 0
  br i1 %goes.on, label %next, label %done
kernel:
  %row = inttoptr i64 %first to ptr
  %wanted = call i64 @word(ptr %row, i64 2)
  %list = getelementptr i64, ptr %row, i64 3
  br label %fill
fill:
  %n = phi i64 [0, %kernel], [%n.next, %fill]
  %operand = call i64 @word(ptr %list, i64 %n)
  %is.pointed = icmp slt i64 %operand, 0
  %complement = xor i64 %operand, -1
  %register = select i1 %is.pointed, i64 %complement, i64 %operand
  %place = getelementptr i64, ptr %r, i64 %register
  %place.number = ptrtoint ptr %place to i64
  %content = load i64, ptr %place
  %word = select i1 %is.pointed, i64 %place.number, i64 %content
  call void @set(ptr %passed, i64 %n, i64 %word)
  %n.next = add i64 %n, 1
  %lacks = icmp ult i64 %n.next, %wanted
  br i1 %lacks, label %fill, label %measure
measure:
  %sizer.at = getelementptr ptr, ptr %row, i64 1
  %sizer = load ptr, ptr %sizer.at
  %needed = call i64 %sizer(ptr %passed, i64 %threads)
  %before = call i64 @word(ptr %scratch, i64 2)
  %most = call i64 @llvm.smax.i64(i64 %needed, i64 %before)
  %has.scratch = call i1 @reserve(ptr %r, ptr %scratch, i64 %most, i64 0)
  br i1 %has.scratch, label %ready, label %short
ready:
  %function = load ptr, ptr %row
  %memory = load ptr, ptr %scratch
  br i1 %is.timed, label %timed, label %plain
plain:
  %status = call i32 %function(ptr %passed, ptr %memory, ptr %call)
  br label %called
timed:
  %began = call i64 @now(ptr %time)
  %timed.status = call i32 %function(ptr %passed, ptr %memory, ptr %call)
  %ended = call i64 @now(ptr %time)
  %took = sub i64 %ended, %began
  %earlier = call i64 @word(ptr %times, i64 %d)
  %spent = add i64 %earlier, %took
  call void @set(ptr %times, i64 %d, i64 %spent)
  br label %called
called:
  %outcome = phi i32 [%status, %plain], [%timed.status, %timed]
  %fine = icmp eq i32 %outcome, 0
  br i1 %fine, label %next, label %fault
next:
  br label %fetch
short:
  %bytes = phi i64 [%a, %room], [%most, %measure]
  call void @set(ptr %call, i64 2, i64 -1)
  call void @set(ptr %call, i64 3, i64 %bytes)
  br label %fault
fault:
  ret i32 1
done:
  ret i32 0
}
