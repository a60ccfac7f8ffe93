; Scratch memory. Released blocks wait on a shelf, so that a warm call touches no fresh page.
;
; A block begins with 64 bytes that hold its capacity. The shelf has no lock for a fork to inherit.

@shelf = internal global [32 x ptr] zeroinitializer
@shelved = internal global i64 0 ; the capacities of the blocks that are on it, or on their way there

define ptr @allocate(ptr %context, i64 %bytes) nounwind {
entry:
  %result = alloca ptr
  %absurd = icmp slt i64 %bytes, 0
  br i1 %absurd, label %fail, label %search

search:
  %index = phi i64 [ 0, %entry ], [ %index.next, %next ]
  %place = getelementptr ptr, ptr @shelf, i64 %index
  %used = atomicrmw xchg ptr %place, ptr null acquire
  %found = icmp ne ptr %used, null
  br i1 %found, label %measure, label %next

next:
  %index.next = add i64 %index, 1
  %more = icmp ult i64 %index.next, 32
  br i1 %more, label %search, label %obtain

measure:
  %capacity = load i64, ptr %used
  atomicrmw sub ptr @shelved, i64 %capacity monotonic
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %done, label %discard

discard:
  call void @free(ptr %used)
  br label %obtain

obtain: ; from 4 MiB up, ask for huge pages
  %total = add i64 %bytes, 64
  %big = icmp uge i64 %bytes, 4194304
  %alignment = select i1 %big, i64 2097152, i64 64
  %error = call i32 @posix_memalign(ptr %result, i64 %alignment, i64 %total)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %fail, label %obtained

obtained:
  %fresh = load ptr, ptr %result
  br i1 %big, label %advise, label %label

advise: ; 14 is Linux's MADV_HUGEPAGE, and a refusal does no harm
  call i32 @madvise(ptr %fresh, i64 %total, i32 14)
  br label %label

label:
  store i64 %bytes, ptr %fresh
  br label %done

done:
  %block = phi ptr [ %used, %measure ], [ %fresh, %label ]
  %memory = getelementptr i8, ptr %block, i64 64
  ret ptr %memory

fail:
  ret ptr null
}

define void @release(ptr %context, ptr %memory) nounwind {
entry: ; a block above 256 MiB goes back to the system, as does one that would make the total pass 512 MiB
  %block = getelementptr i8, ptr %memory, i64 -64
  %capacity = load i64, ptr %block
  %keep = icmp ule i64 %capacity, 268435456
  br i1 %keep, label %count, label %discard

count:
  %others = atomicrmw add ptr @shelved, i64 %capacity monotonic
  %total = add i64 %others, %capacity
  %has.room = icmp ule i64 %total, 536870912
  br i1 %has.room, label %search, label %full

search:
  %index = phi i64 [ 0, %count ], [ %index.next, %next ]
  %place = getelementptr ptr, ptr @shelf, i64 %index
  %if.empty = cmpxchg ptr %place, ptr null, ptr %block release monotonic
  %placed = extractvalue { ptr, i1 } %if.empty, 1
  br i1 %placed, label %done, label %next

next:
  %index.next = add i64 %index, 1
  %more = icmp ult i64 %index.next, 32
  br i1 %more, label %search, label %full

full:
  atomicrmw sub ptr @shelved, i64 %capacity monotonic
  br label %discard

discard:
  call void @free(ptr %block)
  br label %done

done:
  ret void
}
