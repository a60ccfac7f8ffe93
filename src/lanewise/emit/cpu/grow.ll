; Swaps a block, which may be null, for a larger one, and copies %kept bytes: a multiple of 64.
; The old block is released even if there is no new one.
define internal ptr @grow(ptr %context, ptr %old, i64 %kept, i64 %bytes) noinline cold nounwind "no-builtins" {
entry:
  %context.allocate = getelementptr ptr, ptr %context, i64 1
  %allocate = load ptr, ptr %context.allocate
  %absurd = icmp ugt i64 %bytes, u0x1000000000000000
  %asked = select i1 %absurd, i64 u0x1000000000000000, i64 %bytes
  %new = call ptr %allocate(ptr %context, i64 %asked)
  %failed = icmp eq ptr %new, null
  %count = select i1 %failed, i64 0, i64 %kept
  br label %next

next:
  %at = phi i64 [ 0, %entry ], [ %at.next, %copy ]
  %more = icmp ult i64 %at, %count
  br i1 %more, label %copy, label %done

copy:
  %from = getelementptr i8, ptr %old, i64 %at
  %to = getelementptr i8, ptr %new, i64 %at
  %line = load <8 x i64>, ptr %from, align 1
  store <8 x i64> %line, ptr %to, align 1
  %at.next = add i64 %at, 64
  br label %next

done:
  call void @let_go(ptr %context, ptr %old)
  ret ptr %new
}

define internal void @let_go(ptr %context, ptr %block) noinline nounwind {
entry:
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %held

held:
  %context.release = getelementptr ptr, ptr %context, i64 2
  %release = load ptr, ptr %context.release
  call void %release(ptr %context, ptr %block)
  br label %done

done:
  ret void
}
