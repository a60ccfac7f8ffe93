"""Which executor runs a target's code. A new kind of device adds a branch here."""

from dataclasses import replace

from lanewise.runtime.code import Code, Executor
from lanewise.runtime.cpu.native import NativeExecutor
from lanewise.targets import Target, runs_on


def resolved(target: Target) -> Target:
    """With the device that is present in place of `cuda` or `vulkan`."""
    if target.cpu == "vulkan":
        from lanewise.runtime.vulkan.device import present_hardware

        return present_hardware().target
    if target.cpu != "cuda":
        return target
    from lanewise.runtime.cuda.driver import present_target

    return present_target()


def executor_for(code: Code, threads: int | None = None) -> Executor:
    """The hardware if it is here, and otherwise an emulator."""
    if code.target.arch == "spirv":
        from lanewise.runtime.vulkan.executor import VulkanExecutor

        return VulkanExecutor(code, prefers_software=False)
    if code.target.arch == "nvptx":
        from lanewise.runtime.cuda.driver import cuda_gpu
        from lanewise.runtime.cuda.executor import GpuExecutor

        return GpuExecutor(code, cuda_gpu, takes_device_arrays=True)
    if runs_on(code.target, Target.host()):
        return NativeExecutor(code, threads)
    return emulator_for(code, threads)


def emulator_for(code: Code, threads: int | None = None, vector_bits: int | None = None) -> Executor:
    """Runs the emitted code, whatever the hardware."""
    if code.target.arch == "spirv":
        from lanewise.runtime.vulkan.executor import VulkanExecutor

        return VulkanExecutor(code, prefers_software=True)
    if code.target.arch == "nvptx":
        from lanewise.emulate.ptx import emulated_gpu
        from lanewise.runtime.cuda.executor import GpuExecutor

        return GpuExecutor(code, emulated_gpu, takes_device_arrays=False)
    from lanewise.emulate.portable import with_portable_intrinsics
    from lanewise.emulate.qemu import QemuExecutor
    from lanewise.emulate.qemu_cpus import qemu_has_instructions

    host = Target.host()
    if code.target.arch == "x86_64" and runs_on(code.target, host):
        return NativeExecutor(code, threads)  # its vectors have one length, so nothing is left to emulate
    if qemu_has_instructions(code.target):
        return QemuExecutor(code, threads, vector_bits)
    # The IR takes fused multiply-add and float16 conversions for granted, and an old x86-64 host has neither.
    stand_in = Target("x86-64-v3") if host.arch == "x86_64" else host
    return executor_for(replace(code, ir=with_portable_intrinsics(code.ir), target=stand_in), threads)
