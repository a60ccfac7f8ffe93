; Runs kernels one after another, with the tensors between them in one block of scratch memory.
;
; %call holds the bytes of scratch memory, and then words: addresses and run-time sizes. The first words are
; slots, which hold offsets into the scratch memory. %table holds how many slots there are, the most buffers
; and sizes that a kernel has, and then the links.
; A link has a kernel's entry point, how many buffers it has, how many buffers and sizes, and the place among
; the words of each of those. A zero ends them. Gives the first status that isn't 0, and leaves that
; kernel's number at the start of %call.
;
; context.py defines %Context.

define i32 @run_chain(ptr %table, ptr %call, ptr %context) nounwind {
entry:
  %widest.at = getelementptr i64, ptr %table, i64 1
  %links = getelementptr i64, ptr %table, i64 2
  %words = getelementptr i64, ptr %call, i64 1
  %slots = load i64, ptr %table
  %widest = load i64, ptr %widest.at
  %bytes = load i64, ptr %call
  %poll.at = getelementptr %Context, ptr %context, i32 0, i32 4
  %stopped.at = getelementptr %Context, ptr %context, i32 0, i32 5
  %poll = load ptr, ptr %poll.at
  %gathered = alloca i64, i64 %widest
  %allocate.at = getelementptr %Context, ptr %context, i32 0, i32 1
  %release.at = getelementptr %Context, ptr %context, i32 0, i32 2
  %allocate = load ptr, ptr %allocate.at
  %release = load ptr, ptr %release.at
  %scratch = call ptr %allocate(ptr %context, i64 %bytes)
  %none = icmp eq ptr %scratch, null
  br i1 %none, label %no_memory, label %next_slot

no_memory:
  ret i32 OUT_OF_MEMORY

next_slot:
  %slot = phi i64 [ 0, %entry ], [ %slot.next, %place ]
  %placed = icmp eq i64 %slot, %slots
  br i1 %placed, label %next_link, label %place

place:
  %slot.at = getelementptr i64, ptr %words, i64 %slot
  %offset = load i64, ptr %slot.at
  %address = getelementptr i8, ptr %scratch, i64 %offset
  store ptr %address, ptr %slot.at
  %slot.next = add i64 %slot, 1
  br label %next_slot

next_link:
  %link = phi ptr [ %links, %next_slot ], [ %link.next, %run ]
  %number = phi i64 [ 0, %next_slot ], [ %number.next, %run ]
  %kernel = load ptr, ptr %link
  %finished = icmp eq ptr %kernel, null
  br i1 %finished, label %leave, label %read

read:
  %buffers.at = getelementptr i64, ptr %link, i64 1
  %count.at = getelementptr i64, ptr %link, i64 2
  %places = getelementptr i64, ptr %link, i64 3
  %buffers = load i64, ptr %buffers.at
  %count = load i64, ptr %count.at
  br label %gather

gather: ; a kernel has at least one buffer
  %index = phi i64 [ 0, %read ], [ %index.next, %gather ]
  %place.at = getelementptr i64, ptr %places, i64 %index
  %from = load i64, ptr %place.at
  %word.at = getelementptr i64, ptr %words, i64 %from
  %word = load i64, ptr %word.at
  %to = getelementptr i64, ptr %gathered, i64 %index
  store i64 %word, ptr %to
  %index.next = add i64 %index, 1
  %more = icmp ult i64 %index.next, %count
  br i1 %more, label %gather, label %run

run:
  %sizes = getelementptr i64, ptr %gathered, i64 %buffers
  %outcome = call i32 %kernel(ptr %gathered, ptr %sizes, ptr %context)
  %link.next = getelementptr i64, ptr %places, i64 %count
  %number.next = add i64 %number, 1
  call void %poll(ptr %context) ; short kernels don't, and there may be thousands
  %stopped = load i64, ptr %stopped.at
  %running = icmp eq i64 %stopped, 0
  %succeeded = icmp eq i32 %outcome, 0
  %well = and i1 %running, %succeeded
  br i1 %well, label %next_link, label %leave

leave:
  %status = phi i32 [ 0, %next_link ], [ %outcome, %run ]
  store i64 %number, ptr %call
  call void %release(ptr %context, ptr %scratch)
  ret i32 %status
}
