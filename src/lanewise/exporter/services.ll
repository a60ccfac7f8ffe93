; The services that a kernel expects of its context, made from the caller's lw_context.

%Caller = type { i64, ptr, ptr, ptr, ptr } ; lw_context: threads, parallel_for, allocate, release, user
; The three services, workers, poll, stopped, patience, and a copy of the caller's.
%Context = type { ptr, ptr, ptr, i64, ptr, i64, i64, %Caller }
%Job = type { ptr, ptr, i64, i64 } ; task, closure, count, next task
%Span = type { i64, i64 } ; address, bytes

@lw.defaults = private constant %Caller zeroinitializer

declare ptr @malloc(i64)
declare void @free(ptr)

define internal void @lw.fill(ptr %context, ptr %given) alwaysinline nounwind {
  %absent = icmp eq ptr %given, null
  %source = select i1 %absent, ptr @lw.defaults, ptr %given
  %caller = load %Caller, ptr %source
  %threads = extractvalue %Caller %caller, 0
  %parallel_for = extractvalue %Caller %caller, 1
  %serial = icmp eq ptr %parallel_for, null
  %most = select i1 %serial, i64 1, i64 1024
  %some = call i64 @llvm.smax(i64 %threads, i64 1)
  %workers = call i64 @llvm.smin(i64 %some, i64 %most)
  %counted = insertvalue %Context
    { ptr @lw.parallel_for, ptr @lw.allocate, ptr @lw.release, i64 0,
      ptr @lw.go_on, i64 0, i64 u0x7FFFFFFFFFFFFFFF, %Caller zeroinitializer }, i64 %workers, 3
  %whole = insertvalue %Context %counted, %Caller %caller, 7
  store %Context %whole, ptr %context
  ret void
}

; Whether no array is null, and the first %written overlap no other. An empty one may be anywhere.
define internal i1 @lw.are_apart(ptr %arrays, i64 %written, i64 %count) nounwind {
entry:
  br label %next

next:
  %place = phi i64 [ 0, %entry ], [ %place.next, %array ], [ %place.next, %earlier ]
  %more = icmp ult i64 %place, %count
  br i1 %more, label %array, label %fine

array:
  %place.next = add i64 %place, 1
  %entry.own = getelementptr %Span, ptr %arrays, i64 %place
  %own = load %Span, ptr %entry.own
  %start = extractvalue %Span %own, 0
  %size = extractvalue %Span %own, 1
  %end = add i64 %start, %size
  %rivals = call i64 @llvm.umin(i64 %place, i64 %written)
  %empty = icmp eq i64 %size, 0
  br i1 %empty, label %next, label %present

present:
  %null = icmp eq i64 %start, 0
  br i1 %null, label %wrong, label %earlier

earlier:
  %rival = phi i64 [ 0, %present ], [ %rival.next, %compare ]
  %left = icmp ult i64 %rival, %rivals
  br i1 %left, label %compare, label %next

compare:
  %rival.next = add i64 %rival, 1
  %entry.other = getelementptr %Span, ptr %arrays, i64 %rival
  %other = load %Span, ptr %entry.other
  %other.start = extractvalue %Span %other, 0
  %other.size = extractvalue %Span %other, 1
  %other.end = add i64 %other.start, %other.size
  %from = call i64 @llvm.umax(i64 %start, i64 %other.start)
  %to = call i64 @llvm.umin(i64 %end, i64 %other.end)
  %meet = icmp ult i64 %from, %to
  br i1 %meet, label %wrong, label %earlier

fine:
  ret i1 true

wrong:
  ret i1 false
}

; Nothing stops a call from C.
define internal void @lw.go_on(ptr %context) nounwind {
  ret void
}

; Each of the caller's tasks is one worker, so the caller needn't number its threads.
define internal void @lw.parallel_for(ptr %context, ptr %task, ptr %closure, i64 %count) nounwind {
entry:
  %job = alloca %Job, align 64
  %with.task = insertvalue %Job zeroinitializer, ptr %task, 0
  %with.closure = insertvalue %Job %with.task, ptr %closure, 1
  %with.count = insertvalue %Job %with.closure, i64 %count, 2
  store %Job %with.count, ptr %job
  %whole = load %Context, ptr %context
  %workers = extractvalue %Context %whole, 3
  %team = call i64 @llvm.smin(i64 %workers, i64 %count)
  %several = icmp sgt i64 %team, 1
  br i1 %several, label %share, label %alone

share:
  %parallel_for = extractvalue %Context %whole, 7, 1
  %user = extractvalue %Context %whole, 7, 4
  call void %parallel_for(ptr %user, ptr @lw.work, ptr %job, i64 %team)
  ret void

alone:
  call void @lw.work(ptr %job, i64 0)
  ret void
}

define internal void @lw.work(ptr %job, i64 %worker) nounwind {
entry:
  %job.closure = getelementptr %Job, ptr %job, i32 0, i32 1
  %job.count = getelementptr %Job, ptr %job, i32 0, i32 2
  %job.next = getelementptr %Job, ptr %job, i32 0, i32 3
  %task = load ptr, ptr %job
  %closure = load ptr, ptr %job.closure
  %count = load i64, ptr %job.count
  br label %next

next:
  %index = atomicrmw add ptr %job.next, i64 1 monotonic
  %more = icmp slt i64 %index, %count
  br i1 %more, label %run, label %done

run:
  call void %task(ptr %closure, i64 %index, i64 %worker)
  br label %next

done:
  ret void
}

; The memory starts on a cache line, and the byte before it says how far into the block that is.
define internal ptr @lw.allocate(ptr %context, i64 %bytes) nounwind {
entry:
  %total = add i64 %bytes, 64
  %whole = load %Context, ptr %context
  %allocate = extractvalue %Context %whole, 7, 2
  %by.default = icmp eq ptr %allocate, null
  br i1 %by.default, label %libc, label %caller

libc:
  %from.libc = call ptr @malloc(i64 %total)
  br label %check

caller:
  %user = extractvalue %Context %whole, 7, 4
  %from.caller = call ptr %allocate(ptr %user, i64 %total)
  br label %check

check:
  %block = phi ptr [ %from.libc, %libc ], [ %from.caller, %caller ]
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %fail, label %place

place:
  %address = ptrtoint ptr %block to i64
  %past = and i64 %address, 63
  %offset = sub i64 64, %past
  %memory = getelementptr i8, ptr %block, i64 %offset
  %note = getelementptr i8, ptr %memory, i64 -1
  %offset.byte = trunc i64 %offset to i8
  store i8 %offset.byte, ptr %note
  ret ptr %memory

fail:
  ret ptr null
}

define internal void @lw.release(ptr %context, ptr %memory) nounwind {
entry:
  %note = getelementptr i8, ptr %memory, i64 -1
  %offset = load i8, ptr %note
  %back = sub i8 0, %offset
  %block = getelementptr i8, ptr %memory, i8 %back
  %whole = load %Context, ptr %context
  %allocate = extractvalue %Context %whole, 7, 2
  %by.default = icmp eq ptr %allocate, null
  br i1 %by.default, label %libc, label %caller

libc:
  call void @free(ptr %block)
  ret void

caller:
  %release = extractvalue %Context %whole, 7, 3
  %arena = icmp eq ptr %release, null
  br i1 %arena, label %done, label %give.back

give.back:
  %user = extractvalue %Context %whole, 7, 4
  call void %release(ptr %user, ptr %block)
  br label %done

done:
  ret void
}
