; The part of the warm call that all kernels share. entry.py writes the rest for each specialisation.
;
; state_guards.py defines %Head, which is CPython's PyObject. warm.py gives the addresses of NumPy's functions.

%Array = type { %Head, ptr, i32, ptr, ptr, ptr, ptr, i32 } ; data, rank, shape, strides, base, dtype, flags
%Span = type { i64, i64, i64 }
%Link = type { ptr, ptr } ; the next link, an entry

@PyArray_Type = external dllimport global i8
@Py_None = external dllimport global i8

declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare void @PyErr_Clear()
declare ptr @PyErr_Occurred()
declare ptr @PyLong_AsVoidPtr(ptr)
declare i32 @PyErr_BadArgument()
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @memcpy(ptr, ptr, i64)

; A METH_FASTCALL | METH_KEYWORDS function. %self holds the slow call and the address of the first link.
; An entry gives 1 for a call that isn't its own, and only if the kernel has done nothing yet.
; An exception that it leaves set ends the call.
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

define internal i64 @itemsize(ptr %array) alwaysinline nounwind {
entry:
  %array.dtype = getelementptr %Array, ptr %array, i32 0, i32 6
  %dtype = load ptr, ptr %array.dtype
  ; NumPy 2's PyArray_Descr: scalar type, four chars, type number, flags, item size
  %dtype.itemsize = getelementptr { %Head, ptr, [4 x i8], i32, i64, i64 }, ptr %dtype, i32 0, i32 5
  %itemsize = load i64, ptr %dtype.itemsize
  ret i64 %itemsize
}

; The address of an array's lowest byte, and the one after its highest. Both are 0 if it is empty.
define internal { i64, i64 } @span(ptr %array) nounwind {
entry:
  %array.data = getelementptr %Array, ptr %array, i32 0, i32 1
  %array.rank = getelementptr %Array, ptr %array, i32 0, i32 2
  %array.shape = getelementptr %Array, ptr %array, i32 0, i32 3
  %array.strides = getelementptr %Array, ptr %array, i32 0, i32 4
  %data = load i64, ptr %array.data
  %rank = load i32, ptr %array.rank
  %shape = load ptr, ptr %array.shape
  %strides = load ptr, ptr %array.strides
  %itemsize = call i64 @itemsize(ptr %array)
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
  %empty = icmp eq i64 %size, 0
  br i1 %empty, label %nothing, label %next

nothing:
  ret { i64, i64 } zeroinitializer

done:
  %half = insertvalue { i64, i64 } poison, i64 %low, 0
  %both = insertvalue { i64, i64 } %half, i64 %high, 1
  ret { i64, i64 } %both
}

; Whether a written array may share memory with another of %arrays, or with itself. For each, %marks has its
; number and whether it is written, and %spans has room for a %Span. The marks come in the order that the
; addresses had in one call, so that sorting them by insertion usually moves none.
define i1 @overlap(ptr %arrays, ptr %marks, i64 %count, ptr %spans) nounwind {
entry:
  br label %next

next:
  %index = phi i64 [ 0, %entry ], [ %index.next, %insert ]
  %index.next = add i64 %index, 1
  %more = icmp slt i64 %index, %count
  br i1 %more, label %measure, label %sweep

measure:
  %number.place = getelementptr [2 x i32], ptr %marks, i64 %index, i64 0
  %written.place = getelementptr [2 x i32], ptr %marks, i64 %index, i64 1
  %number = load i32, ptr %number.place, align 1
  %written = load i32, ptr %written.place, align 1
  %place = getelementptr ptr, ptr %arrays, i32 %number
  %array = load ptr, ptr %place
  %span = call { i64, i64 } @span(ptr %array)
  %low = extractvalue { i64, i64 } %span, 0
  %high = extractvalue { i64, i64 } %span, 1
  %array.flags = getelementptr %Array, ptr %array, i32 0, i32 7
  %flags = load i32, ptr %array.flags
  %orders = and i32 %flags, 3
  %strided = icmp eq i32 %orders, 0
  %is.written = icmp ne i32 %written, 0
  %doubtful = and i1 %strided, %is.written
  br i1 %doubtful, label %inspect, label %look

inspect:
  %folded = call i1 @overlaps_itself(ptr %array)
  br i1 %folded, label %yes, label %look

look:
  %gap = phi i64 [ %index, %measure ], [ %index, %inspect ], [ %before, %shift ]
  %gap.place = getelementptr %Span, ptr %spans, i64 %gap
  %before = sub i64 %gap, 1
  %first = icmp eq i64 %gap, 0
  br i1 %first, label %insert, label %compare

compare:
  %before.place = getelementptr %Span, ptr %spans, i64 %before
  %before.low = load i64, ptr %before.place
  %later = icmp ugt i64 %before.low, %low
  br i1 %later, label %shift, label %insert

shift:
  %moved = load %Span, ptr %before.place
  store %Span %moved, ptr %gap.place
  br label %look

insert: ; the third word is 0 unless it is written
  %written.high = select i1 %is.written, i64 %high, i64 0
  %one = insertvalue %Span poison, i64 %low, 0
  %two = insertvalue %Span %one, i64 %high, 1
  %three = insertvalue %Span %two, i64 %written.high, 2
  store %Span %three, ptr %gap.place
  br label %next

sweep:
  %at = phi i64 [ 0, %next ], [ %at.next, %test ]
  %reach = phi i64 [ 0, %next ], [ %reach.next, %test ]
  %written.reach = phi i64 [ 0, %next ], [ %written.reach.next, %test ]
  %left = icmp slt i64 %at, %count
  br i1 %left, label %test, label %no

test:
  %at.place = getelementptr %Span, ptr %spans, i64 %at
  %own = load %Span, ptr %at.place
  %own.low = extractvalue %Span %own, 0
  %own.high = extractvalue %Span %own, 1
  %own.written = extractvalue %Span %own, 2
  %writes = icmp ne i64 %own.written, 0
  %limit = select i1 %writes, i64 %reach, i64 %written.reach
  %reach.next = call i64 @llvm.umax.i64(i64 %reach, i64 %own.high)
  %written.reach.next = call i64 @llvm.umax.i64(i64 %written.reach, i64 %own.written)
  %at.next = add i64 %at, 1
  %meets = icmp ult i64 %own.low, %limit
  br i1 %meets, label %yes, label %sweep

yes:
  ret i1 true

no:
  ret i1 false
}

; True unless the stride of each axis that is longer than 1 clears the span of all whose strides are no greater.
define internal i1 @overlaps_itself(ptr %array) nounwind {
entry:
  %array.rank = getelementptr %Array, ptr %array, i32 0, i32 2
  %array.shape = getelementptr %Array, ptr %array, i32 0, i32 3
  %array.strides = getelementptr %Array, ptr %array, i32 0, i32 4
  %rank = load i32, ptr %array.rank
  %shape = load ptr, ptr %array.shape
  %strides = load ptr, ptr %array.strides
  %itemsize = call i64 @itemsize(ptr %array)
  br label %next

next:
  %axis = phi i32 [ 0, %entry ], [ %axis.next, %judge ]
  %axis.next = add i32 %axis, 1
  %more = icmp slt i32 %axis, %rank
  br i1 %more, label %pick, label %no

pick:
  %size.place = getelementptr i64, ptr %shape, i32 %axis
  %stride.place = getelementptr i64, ptr %strides, i32 %axis
  %size = load i64, ptr %size.place
  %signed = load i64, ptr %stride.place
  %stride = call i64 @llvm.abs.i64(i64 %signed, i1 false)
  br label %add

add:
  %other = phi i32 [ 0, %pick ], [ %other.next, %add ]
  %reach = phi i64 [ %itemsize, %pick ], [ %reach.next, %add ]
  %other.size.place = getelementptr i64, ptr %shape, i32 %other
  %other.stride.place = getelementptr i64, ptr %strides, i32 %other
  %other.size = load i64, ptr %other.size.place
  %other.signed = load i64, ptr %other.stride.place
  %other.stride = call i64 @llvm.abs.i64(i64 %other.signed, i1 false)
  %steps = sub i64 %other.size, 1
  %other.reach = mul i64 %steps, %other.stride
  %smaller = icmp ule i64 %other.stride, %stride
  %another = icmp ne i32 %other, %axis
  %counts = and i1 %smaller, %another
  %part = select i1 %counts, i64 %other.reach, i64 0
  %reach.next = add i64 %reach, %part
  %other.next = add i32 %other, 1
  %left = icmp slt i32 %other.next, %rank
  br i1 %left, label %add, label %judge

judge:
  %long = icmp sgt i64 %size, 1
  %short = icmp ult i64 %stride, %reach.next
  %folded = and i1 %long, %short
  br i1 %folded, label %yes, label %next

yes:
  ret i1 true

no:
  ret i1 false
}

; A new reference to an array with the bytes that a kernel has handed over, or null with an exception set.
; %descriptor has their address, their number and the extents. The block is released in either case.
define ptr @take_over(ptr %descriptor, ptr %dtype, i32 %rank, ptr %context, ptr %release) nounwind {
entry:
  %descriptor.bytes = getelementptr i64, ptr %descriptor, i64 1
  %shape = getelementptr i64, ptr %descriptor, i64 2
  %block = load ptr, ptr %descriptor
  %bytes = load i64, ptr %descriptor.bytes
  call void @Py_IncRef(ptr %dtype)
  %fresh = call ptr @PyArray_NewFromDescr(
      ptr @PyArray_Type, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %done, label %copy

copy:
  %fresh.data = getelementptr %Array, ptr %fresh, i32 0, i32 1
  %data = load ptr, ptr %fresh.data
  call ptr @memcpy(ptr %data, ptr %block, i64 %bytes)
  br label %done

done:
  call void %release(ptr %context, ptr %block)
  ret ptr %fresh
}

; A new reference to a view of %base, or null with an exception set. The array %where has its offset, its
; shape and its strides.
define ptr @view_of(ptr %base, ptr %where, ptr %dtype, i1 %writable) nounwind {
entry:
  %base.data = getelementptr %Array, ptr %base, i32 0, i32 1
  %base.flags = getelementptr %Array, ptr %base, i32 0, i32 7
  %where.data = getelementptr %Array, ptr %where, i32 0, i32 1
  %where.shape = getelementptr %Array, ptr %where, i32 0, i32 3
  %start = load ptr, ptr %base.data
  %flags = load i32, ptr %base.flags
  %words = load ptr, ptr %where.data
  %count.place = load ptr, ptr %where.shape
  %count = load i32, ptr %count.place
  %rank = lshr i32 %count, 1
  %offset = load i64, ptr %words
  %shape = getelementptr i64, ptr %words, i64 1
  %strides = getelementptr i64, ptr %shape, i32 %rank
  %data = getelementptr i8, ptr %start, i64 %offset
  %allowed = select i1 %writable, i32 u0x400, i32 0 ; NPY_ARRAY_WRITEABLE
  %own.flags = and i32 %flags, %allowed
  call void @Py_IncRef(ptr %dtype)
  %view = call ptr @PyArray_NewFromDescr(
      ptr @PyArray_Type, ptr %dtype, i32 %rank, ptr %shape, ptr %strides, ptr %data, i32 %own.flags, ptr null)
  %failed = icmp eq ptr %view, null
  br i1 %failed, label %done, label %tie

tie: ; which fails only for a view that has a base already
  call void @Py_IncRef(ptr %base)
  call i32 @PyArray_SetBaseObject(ptr %view, ptr %base)
  br label %done

done:
  ret ptr %view
}

; A METH_FASTCALL | METH_KEYWORDS function for a kernel's `__get__`. %self makes a bound one.
define ptr @bind(ptr %self, ptr %arguments, i64 %positional, ptr %keywords) nounwind {
entry:
  %given = icmp sge i64 %positional, 2
  br i1 %given, label %look, label %refuse

look:
  %kernel = load ptr, ptr %arguments
  %instance.place = getelementptr ptr, ptr %arguments, i64 1
  %instance = load ptr, ptr %instance.place
  %of.class = icmp eq ptr %instance, @Py_None
  br i1 %of.class, label %itself, label %bound

itself:
  call void @Py_IncRef(ptr %kernel)
  ret ptr %kernel

bound:
  %method = call ptr @PyObject_Vectorcall(ptr %self, ptr %arguments, i64 2, ptr null)
  ret ptr %method

refuse:
  call i32 @PyErr_BadArgument()
  ret ptr null
}
