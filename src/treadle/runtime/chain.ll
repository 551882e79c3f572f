; Calls a list of kernels, one after another. It is itself a kernel, whose first argument is the list.
;
; The list, which chain.py writes, is an int64 array: the workspace's shared bytes, its bytes for each thread, the
; number of steps, the most arguments of any, and null or room for a timespec before each step and after the last.
; Each step is then its packed function, the offset of its scratch memory, what to add to its fault numbers and its
; argument count, followed for each argument by a base and an offset. The base is one of the chain's own slots, or
; -1 for the workspace, or -2 for address zero.

declare i32 @clock_gettime(i32, ptr)

define internal i64 @word(ptr %at, i64 %index) alwaysinline {
  %place = getelementptr i64, ptr %at, i64 %index
  %value = load i64, ptr %place
  ret i64 %value
}

define i64 @treadle.chain.workspace(ptr %slots, i64 %threads) {
  %list = load ptr, ptr %slots
  %common = call i64 @word(ptr %list, i64 0)
  %each = call i64 @word(ptr %list, i64 1)
  %own = mul i64 %each, %threads
  %total = add i64 %common, %own
  ret i64 %total
}

define i32 @treadle.chain.packed(ptr %slots, ptr %workspace, ptr %call) {
entry:
  %list = load ptr, ptr %slots
  %count = call i64 @word(ptr %list, i64 2)
  %widest = call i64 @word(ptr %list, i64 3)
  %times.at = getelementptr ptr, ptr %list, i64 4
  %times = load ptr, ptr %times.at
  %is.timed = icmp ne ptr %times, null
  %first = getelementptr i64, ptr %list, i64 5
  %passed = alloca ptr, i64 %widest
  br label %next
next:
  %at = phi i64 [0, %entry], [%following, %run]
  %row = phi ptr [%first, %entry], [%pair, %run]
  br i1 %is.timed, label %clock, label %test
clock:
  %time = getelementptr [2 x i64], ptr %times, i64 %at
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  br label %test
test:
  %more = icmp ult i64 %at, %count
  br i1 %more, label %argument, label %done
argument:
  %n = phi i64 [0, %test], [%n.next, %fill]
  %pair = getelementptr [2 x i64], ptr %row, i64 %n, i64 4
  %wanted = call i64 @word(ptr %row, i64 3)
  %lacks = icmp ult i64 %n, %wanted
  br i1 %lacks, label %fill, label %run
fill:
  %base = call i64 @word(ptr %pair, i64 0)
  %offset = call i64 @word(ptr %pair, i64 1)
  %is.slot = icmp sge i64 %base, 0
  %is.workspace = icmp eq i64 %base, -1
  %slot = select i1 %is.slot, i64 %base, i64 0
  %given = call i64 @word(ptr %slots, i64 %slot)
  %arena = ptrtoint ptr %workspace to i64
  %other = select i1 %is.workspace, i64 %arena, i64 0
  %start = select i1 %is.slot, i64 %given, i64 %other
  %address = add i64 %start, %offset
  %place = getelementptr i64, ptr %passed, i64 %n
  store i64 %address, ptr %place
  %n.next = add i64 %n, 1
  br label %argument
run:
  %kernel = load ptr, ptr %row
  %scratch.offset = call i64 @word(ptr %row, i64 1)
  %scratch = getelementptr i8, ptr %workspace, i64 %scratch.offset
  %status = call i32 %kernel(ptr %passed, ptr %scratch, ptr %call)
  %following = add i64 %at, 1
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %next, label %fault
fault:
  %number.at = getelementptr i64, ptr %call, i64 2
  %number = load i64, ptr %number.at
  %earlier = call i64 @word(ptr %row, i64 2)
  %renumbered = add i64 %number, %earlier
  store i64 %renumbered, ptr %number.at
  ret i32 1
done:
  ret i32 0
}
