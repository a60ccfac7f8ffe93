; The part of the warm call that all kernels share. entry.py writes the rest for each specialisation.
;
; state_guards.py defines %Head, which is CPython's PyObject. warm.py gives the addresses of NumPy's functions.

%Array = type { %Head, ptr, i32, ptr, ptr, ptr, ptr, i32 } ; data, rank, shape, strides, base, dtype, flags
%Link = type { ptr, ptr } ; the next link, an entry

@PyArray_Type = external global i8
@Py_Ellipsis = external global i8

declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare void @PyErr_Clear()
declare ptr @PyErr_Occurred()
declare ptr @PyLong_AsVoidPtr(ptr)
declare i32 @PyObject_SetItem(ptr, ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare i32 @enter(ptr, ptr, ptr, ptr)

; A METH_FASTCALL | METH_KEYWORDS function. %self holds the slow call and the address of the first link.
; An entry gives 1 for a call that isn't its own, and for a failure: the slow call explains those.
; An exception that it leaves set, as a signal's handler may, ends the call.
define ptr @dispatch(ptr %self, ptr %arguments, i64 %positional, ptr %keywords) nounwind {
entry:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %first = call ptr @PyLong_AsVoidPtr(ptr %address)
  br label %next

next:
  %previous = phi ptr [ %first, %entry ], [ %link, %miss ]
  %link = load ptr, ptr %previous
  %more = icmp ne ptr %link, null
  br i1 %more, label %attempt, label %slow

attempt:
  %link.entry = getelementptr %Link, ptr %link, i32 0, i32 1
  %function = load ptr, ptr %link.entry
  %result = call ptr %function(ptr %arguments, i64 %positional, ptr %keywords)
  %missed = icmp eq ptr %result, inttoptr (i64 1 to ptr)
  br i1 %missed, label %miss, label %done

done:
  ret ptr %result

miss:
  %exception = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %exception, null
  br i1 %raised, label %fail, label %next

fail:
  ret ptr null

slow:
  %slow.call = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %slow.result = call ptr @PyObject_Vectorcall(ptr %slow.call, ptr %arguments, i64 %positional, ptr %keywords)
  ret ptr %slow.result
}

; A new reference to the array that the kernel will write, or null. It is %out itself if that is
; contiguous, aligned, and clear of the first %count of %others.
define ptr @destination(ptr %out, ptr %dtype, i32 %rank, ptr %shape, ptr %others, i64 %count) nounwind {
entry:
  %given = icmp ne ptr %out, null
  br i1 %given, label %inspect, label %allocate

inspect:
  %out.flags = getelementptr %Array, ptr %out, i32 0, i32 7
  %flags = load i32, ptr %out.flags
  %wanted = and i32 %flags, u0x101 ; NPY_ARRAY_ALIGNED | NPY_ARRAY_C_CONTIGUOUS
  %plain = icmp eq i32 %wanted, u0x101
  br i1 %plain, label %measure, label %allocate

measure:
  %own = call { i64, i64 } @span(ptr %out)
  %own.low = extractvalue { i64, i64 } %own, 0
  %own.high = extractvalue { i64, i64 } %own, 1
  br label %next

next:
  %index = phi i64 [ 0, %measure ], [ %index.next, %compare ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %compare, label %direct

compare:
  %place = getelementptr ptr, ptr %others, i64 %index
  %array = load ptr, ptr %place
  %other = call { i64, i64 } @span(ptr %array)
  %other.low = extractvalue { i64, i64 } %other, 0
  %other.high = extractvalue { i64, i64 } %other, 1
  %before = icmp ule i64 %own.high, %other.low
  %after = icmp uge i64 %own.low, %other.high
  %clear = or i1 %before, %after
  %index.next = add i64 %index, 1
  br i1 %clear, label %next, label %allocate

direct:
  call void @Py_IncRef(ptr %out)
  ret ptr %out

allocate: ; NumPy takes over a reference to the dtype
  call void @Py_IncRef(ptr %dtype)
  %fresh = call ptr @PyArray_NewFromDescr(
      ptr @PyArray_Type, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %forget, label %allocated

forget:
  call void @PyErr_Clear()
  br label %allocated

allocated:
  ret ptr %fresh
}

; The address of an array's lowest byte, and the one after its highest. Meaningless if it is empty.
define internal { i64, i64 } @span(ptr %array) nounwind {
entry:
  %array.data = getelementptr %Array, ptr %array, i32 0, i32 1
  %array.rank = getelementptr %Array, ptr %array, i32 0, i32 2
  %array.shape = getelementptr %Array, ptr %array, i32 0, i32 3
  %array.strides = getelementptr %Array, ptr %array, i32 0, i32 4
  %array.dtype = getelementptr %Array, ptr %array, i32 0, i32 6
  %data = load i64, ptr %array.data
  %rank = load i32, ptr %array.rank
  %shape = load ptr, ptr %array.shape
  %strides = load ptr, ptr %array.strides
  %dtype = load ptr, ptr %array.dtype
  ; NumPy 2's PyArray_Descr: scalar type, four chars, type number, flags, item size
  %dtype.itemsize = getelementptr { %Head, ptr, [4 x i8], i32, i64, i64 }, ptr %dtype, i32 0, i32 5
  %itemsize = load i64, ptr %dtype.itemsize
  %first.end = add i64 %data, %itemsize
  br label %next

next:
  %axis = phi i32 [ 0, %entry ], [ %axis.next, %widen ]
  %low = phi i64 [ %data, %entry ], [ %low.next, %widen ]
  %high = phi i64 [ %first.end, %entry ], [ %high.next, %widen ]
  %more = icmp slt i32 %axis, %rank
  br i1 %more, label %widen, label %done

widen:
  %size.place = getelementptr i64, ptr %shape, i32 %axis
  %stride.place = getelementptr i64, ptr %strides, i32 %axis
  %size = load i64, ptr %size.place
  %stride = load i64, ptr %stride.place
  %steps = sub i64 %size, 1
  %reach = mul i64 %steps, %stride
  %backwards = icmp slt i64 %reach, 0
  %down = select i1 %backwards, i64 %reach, i64 0
  %up = sub i64 %reach, %down
  %low.next = add i64 %low, %down
  %high.next = add i64 %high, %up
  %axis.next = add i32 %axis, 1
  br label %next

done:
  %half = insertvalue { i64, i64 } poison, i64 %low, 0
  %both = insertvalue { i64, i64 } %half, i64 %high, 1
  ret { i64, i64 } %both
}

; Runs the kernel without the GIL, once %outputs, a part of %buffers, points into the %count %results.
; Unless that gives 0, the results are released.
define i32 @execute(ptr %run, ptr %buffers, ptr %sizes, ptr %context, ptr %outputs, ptr %results, i64 %count) nounwind {
entry:
  br label %next

next:
  %index = phi i64 [ 0, %entry ], [ %index.next, %point ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %check, label %start

check:
  %result.place = getelementptr ptr, ptr %results, i64 %index
  %result = load ptr, ptr %result.place
  %absent = icmp eq ptr %result, null
  br i1 %absent, label %release, label %point

point:
  %result.data = getelementptr %Array, ptr %result, i32 0, i32 1
  %data = load ptr, ptr %result.data
  %output.place = getelementptr ptr, ptr %outputs, i64 %index
  store ptr %data, ptr %output.place
  %index.next = add i64 %index, 1
  br label %next

start:
  %status = call i32 @enter(ptr %run, ptr %buffers, ptr %sizes, ptr %context)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %release, label %done

done:
  ret i32 0

release:
  %left = phi i64 [ %count, %check ], [ %count, %start ], [ %last, %drop ]
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %drop, label %released

drop: ; Py_DecRef takes null too
  %last = sub i64 %left, 1
  %last.place = getelementptr ptr, ptr %results, i64 %last
  %unwanted = load ptr, ptr %last.place
  call void @Py_DecRef(ptr %unwanted)
  br label %release

released:
  ret i32 1
}

; Trades the reference to %result for one to %out, copying unless they are one array. Null on an error.
define ptr @deliver(ptr %result, ptr %out) nounwind {
entry:
  %direct = icmp eq ptr %result, %out
  br i1 %direct, label %done, label %copy

copy:
  %error = call i32 @PyObject_SetItem(ptr %out, ptr @Py_Ellipsis, ptr %result)
  call void @Py_DecRef(ptr %result)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %fail, label %copied

copied:
  call void @Py_IncRef(ptr %out)
  br label %done

done:
  ret ptr %out

fail:
  ret ptr null
}
