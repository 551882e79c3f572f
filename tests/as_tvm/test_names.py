"""The classic names can be reached as classic programs reach them."""

from support.common import run_python

#: For each module under `tvm`, names in it.
NAMES = {
    "": "lower build register_func get_global_func cpu cuda gpu opencl vulkan metal rocm device IRModule TVMError nd "
    "transform container error target runtime te tir ir arith",
    "te": "var size_var placeholder compute reduce_axis thread_axis scan extern tag_scope comm_reducer sum min max "
    "create_prim_func decl_tensor_intrin create_schedule Tensor TensorSlice PlaceholderOp ComputeOp ScanOp ExternOp "
    "TensorComputeOp floordiv indexdiv floormod indexmod div truncdiv truncmod all any if_then_else power popcount "
    "nearbyint isfinite min_value max_value tensor schedule Schedule Stage",
    "te.tensor": "Tensor TensorSlice Operation PlaceholderOp ComputeOp ScanOp ExternOp TensorComputeOp",
    "te.schedule": "Schedule Stage Split Fuse Singleton IterVar Buffer InferBound ScheduleOps",
    "tir": "call_packed call_llvm_intrin call_llvm_pure_intrin call_extern call_pure_extern call_intrin ret likely "
    "Prefetch ProducerStore ProducerRealize CallEffectKind TensorIntrin IndexMap stmt_seq stmt_list ir_builder "
    "stmt_functor transform analysis expr stmt",
    "tir.expr": "Var SizeVar IntImm FloatImm StringImm Cast Select Let Load BufferLoad ProducerLoad Ramp Broadcast "
    "Shuffle Call Reduce IterVar CommReducer",
    "tir.stmt": "For ForKind While IfThenElse LetStmt AssertStmt AttrStmt Store BufferStore ProducerStore Allocate "
    "BufferRealize ProducerRealize SeqStmt Evaluate Prefetch Block BlockRealize BufferRegion MatchBufferRegion",
    "tir.analysis": "get_block_access_region get_block_read_write_region expr_deep_equal verify_ssa verify_memory "
    "verify_gpu_code detect_buffer_access_lca",
    "tir.stmt_functor": "post_order_visit substitute ir_transform",
    "tir.transform": "prim_func_pass",
    "transform": "PassContext Sequential module_pass",
    "ir.transform": "PassContext Sequential module_pass",
    "ir": "Range PrimType PointerType save_json load_json structural_equal structural_hash assert_structural_equal "
    "register_op_attr register_intrin_lowering module container",
    "container": "Array Map",
    "arith": "Analyzer ConstIntBound IntervalSet detect_linear_equation detect_clip_bound deduce_bound detect_iter_map "
    "estimate_region_lower_bound",
    "driver.build_module": "schedule_to_module",
    "target": "Target cuda",
    "nd": "array empty NDArray",
    "runtime": "Module load_module enabled convert",
    "runtime.module": "BenchmarkResult",
    "error": "TVMError InternalError DiagnosticError OpError",
    "testing": "assert_allclose assert_prim_expr_equal device_enabled enabled_targets requires_llvm requires_gpu "
    "requires_cuda uses_gpu parametrize_targets parameter parameters fixture",
    "topi": "utils tag generic nn",
    "topi.nn.pooling": "pool2d",
    "topi.testing": "conv2d_nchw_python get_conv2d_nchw_implement get_reduce_schedule",
    "contrib.nvcc": "",
}


def test_every_name_is_there():
    program = f"""
        import importlib, treadle.as_tvm
        for path, names in {NAMES!r}.items():
            module = importlib.import_module(("tvm." + path).rstrip("."))
            for name in names.split():
                if not hasattr(module, name):
                    print(path, name)
    """
    assert run_python(program).splitlines() == []
