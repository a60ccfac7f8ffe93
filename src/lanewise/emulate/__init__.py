"""Running code without its hardware: under QEMU, with portable intrinsics, or in a PTX interpreter."""
