declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)

define internal i64 @mode() alwaysinline {
  %controls = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %controls
}

define internal void @set.mode(i64 %mode) alwaysinline {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
