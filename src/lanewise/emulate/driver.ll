; The program that runs a kernel under QEMU, with no C library. qemu.py defines the rest:
;
;   @job          points to a %Job
;   @system_call  takes six arguments and then the call's number
;   @sys.*        the numbers
;   @call_kernel  runs @prepare if there is one, and then @run
;
; It writes the kernel's status to standard output, and then each span. One whose bytes are negative is a
; handed result's descriptor, which starts with another span.

%Context = type { ptr, ptr, ptr, i64, ptr, i64, i64 } ; the three services, threads, poll, stopped, patience
%Job = type { i64, ptr, ptr, ptr, ptr } ; threads, buffers, sizes, and a run of %Span from first to end
%Span = type { i64, i64 } ; address, bytes

define void @start() noreturn nounwind "stackrealign" {
entry:
  %context = alloca %Context
  %status = alloca i32
  %job.place = load ptr, ptr @job
  %job = load %Job, ptr %job.place
  %threads = extractvalue %Job %job, 0
  %buffers = extractvalue %Job %job, 1
  %sizes = extractvalue %Job %job, 2
  %first = extractvalue %Job %job, 3
  %end = extractvalue %Job %job, 4
  %services = insertvalue %Context
    { ptr @parallel_for, ptr @allocate, ptr @release, i64 0, ptr @poll, i64 0, i64 u0x7FFFFFFFFFFFFFFF }, i64 %threads, 3
  store %Context %services, ptr %context
  %outcome = call i32 @call_kernel(ptr %buffers, ptr %sizes, ptr %context)
  store i32 %outcome, ptr %status
  %status.address = ptrtoint ptr %status to i64
  call void @write_all(i64 %status.address, i64 4)
  br label %next

next:
  %span = phi ptr [ %first, %entry ], [ %span.next, %reported ]
  %more = icmp ne ptr %span, %end
  br i1 %more, label %report, label %done

report:
  %span.bytes = getelementptr %Span, ptr %span, i32 0, i32 1
  %address = load i64, ptr %span
  %bytes = load i64, ptr %span.bytes
  %handed = icmp slt i64 %bytes, 0
  %failed = icmp ne i32 %outcome, 0
  %skipped = and i1 %handed, %failed
  br i1 %skipped, label %reported, label %write

write:
  %descriptor = inttoptr i64 %address to ptr
  %source = select i1 %handed, ptr %descriptor, ptr %span
  %source.bytes = getelementptr %Span, ptr %source, i32 0, i32 1
  %from = load i64, ptr %source
  %length = load i64, ptr %source.bytes
  call void @write_all(i64 %from, i64 %length)
  br label %reported

reported:
  %span.next = getelementptr %Span, ptr %span, i32 1
  br label %next

done:
  call void @exit(i64 0)
  unreachable
}

; On one thread, from the last task to the first, with the workers taking turns.
define internal void @parallel_for(ptr %context, ptr %task, ptr %closure, i64 %count) nounwind {
entry:
  %context.threads = getelementptr %Context, ptr %context, i32 0, i32 3
  %threads = load i64, ptr %context.threads
  br label %next

next:
  %left = phi i64 [ %count, %entry ], [ %index, %run ]
  %more = icmp sgt i64 %left, 0
  br i1 %more, label %run, label %done

run:
  %index = sub i64 %left, 1
  %worker = urem i64 %index, %threads
  call void %task(ptr %closure, i64 %index, i64 %worker)
  br label %next

done:
  ret void
}

; The memory ends at a guard page, as nearly as its alignment allows.
define internal ptr @allocate(ptr %context, i64 %bytes) nounwind {
entry:
  %padded = add i64 %bytes, u0xFFFF
  %usable = and i64 %padded, -65536
  %total = add i64 %usable, 65536
  %mmap = load i64, ptr @sys.mmap ; PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS
  %start = call i64 @system_call(i64 0, i64 %total, i64 3, i64 u0x22, i64 -1, i64 0, i64 %mmap)
  %failed = icmp slt i64 %start, 0
  br i1 %failed, label %fail, label %guard

guard:
  %end = add i64 %start, %usable
  %mprotect = load i64, ptr @sys.mprotect
  call i64 @system_call(i64 %end, i64 65536, i64 0, i64 0, i64 0, i64 0, i64 %mprotect)
  %unaligned = sub i64 %end, %bytes
  %aligned = and i64 %unaligned, -64
  %memory = inttoptr i64 %aligned to ptr
  ret ptr %memory

fail:
  ret ptr null
}

define internal void @release(ptr %context, ptr %memory) nounwind {
  ret void
}

; Python stops the kernel by ending the process.
define internal void @poll(ptr %context) nounwind {
  ret void
}

define internal void @write_all(i64 %start, i64 %bytes) nounwind {
entry:
  %write = load i64, ptr @sys.write
  br label %next

next:
  %sent = phi i64 [ 0, %entry ], [ %sent.next, %send ]
  %left = sub i64 %bytes, %sent
  %more = icmp sgt i64 %left, 0
  br i1 %more, label %send, label %done

send:
  %from = add i64 %start, %sent
  %written = call i64 @system_call(i64 1, i64 %from, i64 %left, i64 0, i64 0, i64 0, i64 %write)
  %sent.next = add i64 %sent, %written
  %failed = icmp slt i64 %written, 0
  br i1 %failed, label %fail, label %next

fail:
  call void @exit(i64 1)
  unreachable

done:
  ret void
}

define internal void @exit(i64 %code) noreturn nounwind {
  %exit = load i64, ptr @sys.exit
  call i64 @system_call(i64 %code, i64 0, i64 0, i64 0, i64 0, i64 0, i64 %exit)
  unreachable
}
