; The way from Python into a kernel.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

; Gives the status of %run, which runs without the GIL.
define i32 @enter(ptr %run, ptr %buffers, ptr %sizes, ptr %context) nounwind {
entry:
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %run(ptr %buffers, ptr %sizes, ptr %context)
  call void @PyEval_RestoreThread(ptr %thread)
  ret i32 %status
}
