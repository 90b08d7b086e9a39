"""Each backend's idea. The gains are left out, since the window measures them on the user's machine."""

from ...core.backend.code import Idea

IDEAS = {
    "numpy": Idea(
        "The model, written to be read",
        "NumPy hands each matmul to BLAS, a tuned library, and Python runs everything between them.",
        "This pass defines what every other backend must compute. A token multiplies one vector by one "
        "weight matrix after another, and NumPy hands each product to BLAS, a tuned library.",
        "Python runs between the products, which is most of a small model's time, and a weight is read "
        "as four bytes, whatever the precision.",
    ),
    "cpu-naive": Idea(
        "One multiplication at a time",
        "Each matmul is a plain loop, in which every addition waits for the one before it.",
        "This is the baseline: each matmul is two nested loops, as anyone would first write it. They are "
        "compiled, so Python is not what makes them slow.",
        "The compiler must keep the order of a float sum, so every addition waits for the one before it, "
        "and the vector units stand idle.",
    ),
    "threads-condvar": Idea(
        "Split the rows among threads",
        "Each core takes a share of the rows, but every matmul must first wake the threads.",
        "The rows of a matmul do not depend on each other, so each thread runs the naive loop on its share. "
        "Between matmuls, the threads sleep on a condition variable.",
        "Waking them takes tens of microseconds for every matmul. A small matrix takes less than that, so a "
        "small model gets slower.",
    ),
    "cpu": Idea(
        "Many weights in one instruction",
        "Vector (SIMD) instructions multiply many weights at once, and Python has left the token loop.",
        "A vector (SIMD) instruction works on several rows at once, and their sums do not wait for each "
        "other. The whole token is compiled, and quantised weights stay small until they are in a register.",
        "Once the core multiplies as fast as it can read, wider vectors gain nothing. Only fewer bytes or "
        "more cores do.",
    ),
    "threads": Idea(
        "Threads that stay awake",
        "Several cores read weights at once, and they spin between steps instead of sleeping.",
        "One core cannot use all of the memory's bandwidth, so each thread streams its own share of the "
        "weights. Between steps they spin and prefetch, so nothing has to wake them.",
        "When the memory is saturated, more threads only wait. Spinning also wastes cores that other "
        "programs want.",
    ),
    "cuda-naive": Idea(
        "The same loop on the GPU",
        "A GPU thread takes each row, but every matmul first copies its weights over the PCIe bus.",
        "The naive loop moves to the GPU as it stands, with one thread for each row, so thousands of rows "
        "are summed at once. Everything else stays on the host.",
        "Each matmul first copies its weights over the PCIe bus, which is slower than the host's own "
        "memory. The copies can cost more than the GPU saves.",
    ),
    "cuda-cublas": Idea(
        "Keep the weights on the GPU",
        "The weights stay in the GPU's own fast memory, but Python launches every operation by itself.",
        "The weights are copied once, and then read from the GPU's own memory, which is many times faster "
        "than the bus. The reference pass runs unchanged on CuPy arrays, with cuBLAS for each matmul.",
        "Each line of Python launches a kernel or two. Unless the model is large, the GPU finishes each one "
        "before the next arrives, and mostly waits.",
    ),
    "cuda": Idea(
        "Fuse the kernels, and launch them once",
        "Fused kernels are replayed from a CUDA graph, so the GPU no longer waits for the host.",
        "Each matmul's kernel also does the norm before it and the activation after it. The kernels of "
        "several tokens are recorded as a CUDA graph, which one call replays, sampling included.",
        "Each kernel still takes microseconds to start and to drain, so a small model stays well below the "
        "bandwidth limit.",
    ),
    "cuda-persistent": Idea(
        "One kernel for many tokens",
        "One kernel runs every layer, and fetches the next weights while it waits for their input.",
        "A single kernel loops over layers and tokens, so no launches are left. A block that has finished a "
        "step asks for its next weights, and then polls for their input.",
        "A large model already keeps the memory busy under a graph, so it has little to gain, and can lose: "
        "one launch shape must now suit every step.",
    ),
}
