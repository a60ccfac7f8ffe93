; Makes the calls in a table, until one fails or the context says to stop. Gives the first status that isn't 0.
;
; A row is four numbers and then terms: the function, its buffers and its sizes. The numbers are how many terms
; there are, where the sizes start, a term that must not be null if the call is to be made, and what to add to
; a failure's code. A zero ends the rows.
; A term is three numbers, and stands for a sum: of %buffers[first], or %words[~first] if that is negative,
; of %words[second], and of the third.
define internal i32 @run_calls(ptr %table, ptr %buffers, ptr %words, ptr %gathered, ptr %context, ptr %spare) noinline nounwind {
entry:
  %context.poll = getelementptr ptr, ptr %context, i64 4
  %context.stopped = getelementptr i64, ptr %context, i64 5
  br label %next

next:
  %row = phi ptr [ %table, %entry ], [ %term.next, %check ], [ %term.next, %called ]
  %count = load i64, ptr %row
  %terms = getelementptr i64, ptr %row, i64 4
  %finished = icmp eq i64 %count, 0
  br i1 %finished, label %done, label %gather

gather:
  %number = phi i64 [ 0, %next ], [ %number.next, %gather ]
  %term = phi ptr [ %terms, %next ], [ %term.next, %gather ]
  %second.at = getelementptr i64, ptr %term, i64 1
  %third.at = getelementptr i64, ptr %term, i64 2
  %first = load i64, ptr %term
  %second = load i64, ptr %second.at
  %third = load i64, ptr %third.at
  %is.word = icmp slt i64 %first, 0
  %sign = ashr i64 %first, 63
  %place = xor i64 %first, %sign
  %list = select i1 %is.word, ptr %words, ptr %buffers
  %base.at = getelementptr i64, ptr %list, i64 %place
  %word.at = getelementptr i64, ptr %words, i64 %second
  %base = load i64, ptr %base.at
  %word = load i64, ptr %word.at
  %moved = add i64 %base, %word
  %sum = add i64 %moved, %third
  %sum.at = getelementptr i64, ptr %gathered, i64 %number
  store i64 %sum, ptr %sum.at
  %term.next = getelementptr i64, ptr %term, i64 3
  %number.next = add i64 %number, 1
  %more = icmp ult i64 %number.next, %count
  br i1 %more, label %gather, label %check

check:
  %needed.at = getelementptr i64, ptr %row, i64 2
  %needed = load i64, ptr %needed.at
  %pointer.at = getelementptr i64, ptr %gathered, i64 %needed
  %pointer = load i64, ptr %pointer.at
  %left.out = icmp eq i64 %pointer, 0
  br i1 %left.out, label %next, label %call

call:
  %start.at = getelementptr i64, ptr %row, i64 1
  %start = load i64, ptr %start.at
  %function = load ptr, ptr %gathered
  %own.buffers = getelementptr i64, ptr %gathered, i64 1
  %own.sizes = getelementptr i64, ptr %gathered, i64 %start
  %status = call i32 %function(ptr %own.buffers, ptr %own.sizes, ptr %context, ptr %spare)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %called, label %failed

called: ; a short routine doesn't poll, and there may be thousands
  %poll = load ptr, ptr %context.poll
  call void %poll(ptr %context)
  %stopped = load atomic i64, ptr %context.stopped monotonic, align 8
  %running = icmp eq i64 %stopped, 0
  br i1 %running, label %next, label %done

failed:
  %codes.at = getelementptr i64, ptr %row, i64 3
  %codes = load i32, ptr %codes.at
  %code = add i32 %status, %codes
  %has.message = icmp sgt i32 %status, 0
  %outcome = select i1 %has.message, i32 %code, i32 %status
  ret i32 %outcome

done:
  ret i32 0
}

; A routine's workspace, or null. Its caller keeps a block and its size in %spare, for one call after another.
; These two are inlined, as each function adds to a small kernel's compile time.
define internal ptr @borrow(ptr %context, ptr %spare, i64 %bytes) alwaysinline nounwind {
entry:
  %size.at = getelementptr i64, ptr %spare, i64 1
  %size = load i64, ptr %size.at
  %fits = icmp ule i64 %bytes, %size
  br i1 %fits, label %done, label %replace

replace:
  call void @take_back(ptr %context, ptr %spare)
  %context.allocate = getelementptr ptr, ptr %context, i64 1
  %allocate = load ptr, ptr %context.allocate
  %new = call ptr %allocate(ptr %context, i64 %bytes)
  store ptr %new, ptr %spare
  store i64 %bytes, ptr %size.at
  br label %done

done:
  %block = load ptr, ptr %spare
  ret ptr %block
}

define internal void @take_back(ptr %context, ptr %spare) alwaysinline nounwind {
entry:
  %block = load ptr, ptr %spare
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
