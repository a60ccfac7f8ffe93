"""When run-time sizes get code of their own."""

# The greatest size in each class. Beyond those is one that is open.
BATCH_CLASSES = (2, 4, 8, 16)
ROW_CLASSES = (*range(15, 128, 16), 191, 255)  # of an array's last axis; the first differ by a register
EXACT_ROW = 16  # a last axis in a closed class stays exact if it is shorter than this, or a multiple of it
EXACT_STRIDE = 64  # and so does a stride of up to this many bytes
MOST_EXACT = 48  # compiles, after which they don't
TINY_CALL = 1024  # elements; with fewer, the code for any size will do
MODEL_ARRAYS = 24  # among a call's arguments, from which a second compile is worth foreseeing
LARGE_PROGRAM = 400  # tensors; with more, a compile costs more than a class saves
