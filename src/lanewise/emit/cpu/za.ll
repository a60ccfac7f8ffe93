; Turns ZA on for a function with a private-ZA interface. A caller may have left ZA dormant, with TPIDR2_EL0
; pointing at where to save it, and the procedure call standard has us commit that lazy save first.
; LLVM's "aarch64_new_za" would call __arm_tpidr2_save for this, which libc alone doesn't provide.
define internal void @take_za() alwaysinline nounwind "aarch64_pstate_sm_enabled" {
  %tpidr2 = call i64 @llvm.aarch64.sme.get.tpidr2()
  %dormant = icmp ne i64 %tpidr2, 0
  br i1 %dormant, label %read_block, label %turn_on

read_block:  ; the buffer, a 16-bit count of slices, and six reserved bytes
  %block = inttoptr i64 %tpidr2 to ptr
  %buffer = load ptr, ptr %block
  %count.place = getelementptr i8, ptr %block, i64 8
  %count = load i64, ptr %count.place
  %reserved_in_use = icmp ugt i64 %count, 65535
  br i1 %reserved_in_use, label %unknown_block, label %known_block

unknown_block:  ; the standard allows nothing but to stop
  call void @llvm.trap()
  unreachable

known_block:
  %has_buffer = icmp ne ptr %buffer, null
  %has_slices = icmp ne i64 %count, 0
  %wanted = and i1 %has_buffer, %has_slices
  br i1 %wanted, label %save, label %saved

save:
  %slice = phi i64 [0, %known_block], [%next, %save]
  %place = getelementptr <vscale x 16 x i8>, ptr %buffer, i64 %slice
  %number = trunc i64 %slice to i32
  call void @llvm.aarch64.sme.str(i32 %number, ptr %place, i32 0)
  %next = add i64 %slice, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %save, label %saved

saved:
  call void @llvm.aarch64.sme.set.tpidr2(i64 0)
  br label %turn_on

turn_on:
  call void @llvm.aarch64.sme.za.enable()
  ret void
}
