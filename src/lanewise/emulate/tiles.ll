; AMX in generic IR. Where the hardware would fault, so does this.
; The state is the configuration, as ldtilecfg takes it, and then eight tiles of 16 rows by 64 bytes.

define internal void @tiles.require(i1 %holds) alwaysinline nounwind {
  br i1 %holds, label %good, label %fault
fault:
  call void @llvm.trap()
  unreachable
good:
  ret void
}

define internal i64 @tiles.rows(ptr %state, i8 %tile) alwaysinline nounwind {
  %place = getelementptr [48 x i8], ptr %state, i64 1, i8 %tile
  %rows = load i8, ptr %place
  %less_one = sub i8 %rows, 1
  %is_configured = icmp ult i8 %less_one, 16
  call void @tiles.require(i1 %is_configured)
  %wide = zext i8 %rows to i64
  ret i64 %wide
}

define internal i64 @tiles.row_bytes(ptr %state, i8 %tile) alwaysinline nounwind {
  %place = getelementptr [8 x i16], ptr %state, i64 1, i8 %tile
  %bytes = load i16, ptr %place
  %less_one = sub i16 %bytes, 1
  %is_configured = icmp ult i16 %less_one, 64
  call void @tiles.require(i1 %is_configured)
  %wide = zext i16 %bytes to i64
  ret i64 %wide
}

define internal ptr @tiles.row(ptr %state, i8 %tile, i64 %row) alwaysinline nounwind {
  %tiles = getelementptr i8, ptr %state, i64 64
  %place = getelementptr [16 x [64 x i8]], ptr %tiles, i8 %tile, i64 %row
  ret ptr %place
}

define internal void @tiles.ldtilecfg(ptr %state, ptr %configuration) noinline nounwind {
  %palette = load i8, ptr %configuration
  %is_known = icmp eq i8 %palette, 1
  call void @tiles.require(i1 %is_known)
  %bytes = load <64 x i8>, ptr %configuration, align 1
  store <64 x i8> %bytes, ptr %state
  ret void
}

define internal void @tiles.tilerelease(ptr %state) alwaysinline nounwind {
  store <64 x i8> zeroinitializer, ptr %state
  ret void
}

define internal void @tiles.tilezero(ptr %state, i8 %tile) noinline nounwind {
  %rows = call i64 @tiles.rows(ptr %state, i8 %tile)
  %first = call ptr @tiles.row(ptr %state, i8 %tile, i64 0)
  store <256 x i32> zeroinitializer, ptr %first, align 64
  ret void
}

; Copies a tile's rows, a word at a time.
define internal void @tiles.copy(ptr %state, i8 %tile, ptr %from, i64 %from_stride, ptr %to, i64 %to_stride) noinline nounwind {
entry:
  %rows = call i64 @tiles.rows(ptr %state, i8 %tile)
  %bytes = call i64 @tiles.row_bytes(ptr %state, i8 %tile)
  %odd = and i64 %bytes, 3
  %in_words = icmp eq i64 %odd, 0
  call void @tiles.require(i1 %in_words)
  br label %each_row
each_row:
  %row = phi i64 [0, %entry], [%next_row, %row_done]
  %from_offset = mul i64 %row, %from_stride
  %to_offset = mul i64 %row, %to_stride
  %from_row = getelementptr i8, ptr %from, i64 %from_offset
  %to_row = getelementptr i8, ptr %to, i64 %to_offset
  br label %each_word
each_word:
  %at = phi i64 [0, %each_row], [%next, %each_word]
  %source = getelementptr i8, ptr %from_row, i64 %at
  %destination = getelementptr i8, ptr %to_row, i64 %at
  %word = load i32, ptr %source, align 1
  store i32 %word, ptr %destination, align 1
  %next = add i64 %at, 4
  %more = icmp ult i64 %next, %bytes
  br i1 %more, label %each_word, label %row_done
row_done:
  %next_row = add i64 %row, 1
  %more_rows = icmp ult i64 %next_row, %rows
  br i1 %more_rows, label %each_row, label %done
done:
  ret void
}

define internal void @tiles.tileloadd64(ptr %state, i8 %tile, ptr %base, i64 %stride) noinline nounwind {
  call void @tiles.tilezero(ptr %state, i8 %tile)
  %first = call ptr @tiles.row(ptr %state, i8 %tile, i64 0)
  call void @tiles.copy(ptr %state, i8 %tile, ptr %base, i64 %stride, ptr %first, i64 64)
  ret void
}

define internal void @tiles.tileloaddt164(ptr %state, i8 %tile, ptr %base, i64 %stride) alwaysinline nounwind {
  call void @tiles.tileloadd64(ptr %state, i8 %tile, ptr %base, i64 %stride)
  ret void
}

define internal void @tiles.tilestored64(ptr %state, i8 %tile, ptr %base, i64 %stride) noinline nounwind {
  %first = call ptr @tiles.row(ptr %state, i8 %tile, i64 0)
  call void @tiles.copy(ptr %state, i8 %tile, ptr %first, i64 64, ptr %base, i64 %stride)
  ret void
}

; The even and the odd elements have running sums of their own. A step takes one, a word of `a` in every lane
; and a row of `b`. `add` adds two vectors of sums. tiles.py writes those for each instruction.
define internal void @tiles.multiply(ptr %state, i8 %tile, i8 %a, i8 %b, ptr %even_step, ptr %odd_step, ptr %add) alwaysinline nounwind {
entry:
  %rows = call i64 @tiles.rows(ptr %state, i8 %tile)
  %a_rows = call i64 @tiles.rows(ptr %state, i8 %a)
  %depth = call i64 @tiles.rows(ptr %state, i8 %b)
  %bytes = call i64 @tiles.row_bytes(ptr %state, i8 %tile)
  %a_bytes = call i64 @tiles.row_bytes(ptr %state, i8 %a)
  %b_bytes = call i64 @tiles.row_bytes(ptr %state, i8 %b)
  %depth_bytes = mul i64 %depth, 4
  %same_m = icmp eq i64 %rows, %a_rows
  %same_n = icmp eq i64 %bytes, %b_bytes
  %same_k = icmp eq i64 %depth_bytes, %a_bytes
  %not_a = icmp ne i8 %tile, %a
  %not_b = icmp ne i8 %tile, %b
  %two_operands = icmp ne i8 %a, %b
  call void @tiles.require(i1 %same_m)
  call void @tiles.require(i1 %same_n)
  call void @tiles.require(i1 %same_k)
  call void @tiles.require(i1 %not_a)
  call void @tiles.require(i1 %not_b)
  call void @tiles.require(i1 %two_operands)
  br label %each_row
each_row:
  %row = phi i64 [0, %entry], [%next_row, %row_done]
  %words = call ptr @tiles.row(ptr %state, i8 %a, i64 %row)
  br label %each_step
each_step:
  %k = phi i64 [0, %each_row], [%next, %each_step]
  %even = phi <16 x i32> [zeroinitializer, %each_row], [%next_even, %each_step]
  %odd = phi <16 x i32> [zeroinitializer, %each_row], [%next_odd, %each_step]
  %word.place = getelementptr i32, ptr %words, i64 %k
  %word = load <1 x i32>, ptr %word.place
  %left = shufflevector <1 x i32> %word, <1 x i32> poison, <16 x i32> zeroinitializer
  %right.place = call ptr @tiles.row(ptr %state, i8 %b, i64 %k)
  %right = load <16 x i32>, ptr %right.place
  %next_even = call <16 x i32> %even_step(<16 x i32> %even, <16 x i32> %left, <16 x i32> %right)
  %next_odd = call <16 x i32> %odd_step(<16 x i32> %odd, <16 x i32> %left, <16 x i32> %right)
  %next = add i64 %k, 1
  %more = icmp ult i64 %next, %depth
  br i1 %more, label %each_step, label %row_done
row_done:
  %sums.place = call ptr @tiles.row(ptr %state, i8 %tile, i64 %row)
  %old = load <16 x i32>, ptr %sums.place
  %both = call <16 x i32> %add(<16 x i32> %next_even, <16 x i32> %next_odd)
  %new = call <16 x i32> %add(<16 x i32> %old, <16 x i32> %both)
  store <16 x i32> %new, ptr %sums.place
  %next_row = add i64 %row, 1
  %more_rows = icmp ult i64 %next_row, %rows
  br i1 %more_rows, label %each_row, label %done
done:
  ret void
}
