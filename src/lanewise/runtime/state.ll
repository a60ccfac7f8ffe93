; What an entry needs to read Python's state. state_guards.py writes the calls, and defines %Tuple.

@Missing = external global i8
@Absences = external global i8

declare i32 @PyErr_ExceptionMatches(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare i32 @PyObject_IsTrue(ptr)
declare i32 @memcmp(ptr, ptr, i64)

; After a fetch gave null: a new reference to Missing, if that was because there is nothing to find.
; Any other exception, such as a KeyboardInterrupt, stays set, and this gives null.
define ptr @absence() nounwind {
entry:
  %exception = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %exception, null
  br i1 %raised, label %match, label %missing

match:
  %matches = call i32 @PyErr_ExceptionMatches(ptr @Absences)
  %expected = icmp ne i32 %matches, 0
  br i1 %expected, label %missing, label %fail

missing:
  call void @PyErr_Clear()
  call void @Py_IncRef(ptr @Missing)
  ret ptr @Missing

fail:
  ret ptr null
}

; Whether the Python function %test passes %value. If it raises, the exception stays set.
define i1 @passes(ptr %test, ptr %value) nounwind {
entry:
  %verdict = call ptr @PyObject_CallOneArg(ptr %test, ptr %value)
  %raised = icmp eq ptr %verdict, null
  br i1 %raised, label %fail, label %judge

judge:
  %truth = call i32 @PyObject_IsTrue(ptr %verdict)
  call void @Py_DecRef(ptr %verdict)
  %passed = icmp eq i32 %truth, 1
  ret i1 %passed

fail:
  ret i1 false
}

; Whether two tuples hold the very same objects.
define i1 @same_items(ptr %first, ptr %second) nounwind {
entry:
  %first.size = getelementptr %Tuple, ptr %first, i32 0, i32 1
  %second.size = getelementptr %Tuple, ptr %second, i32 0, i32 1
  %size = load i64, ptr %first.size
  %other = load i64, ptr %second.size
  %alike = icmp eq i64 %size, %other
  br i1 %alike, label %compare, label %fail

compare:
  %first.items = getelementptr %Tuple, ptr %first, i32 0, i32 3
  %second.items = getelementptr %Tuple, ptr %second, i32 0, i32 3
  %bytes = mul i64 %size, 8
  %order = call i32 @memcmp(ptr %first.items, ptr %second.items, i64 %bytes)
  %same = icmp eq i32 %order, 0
  ret i1 %same

fail:
  ret i1 false
}

; Gives up the references in %held, which a null ends.
define void @release(ptr %held) nounwind {
entry:
  br label %next

next:
  %place = phi ptr [ %held, %entry ], [ %place.next, %drop ]
  %value = load ptr, ptr %place
  %more = icmp ne ptr %value, null
  br i1 %more, label %drop, label %done

drop:
  call void @Py_DecRef(ptr %value)
  %place.next = getelementptr ptr, ptr %place, i64 1
  br label %next

done:
  ret void
}
