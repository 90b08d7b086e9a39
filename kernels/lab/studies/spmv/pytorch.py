# PyTorch's sparse CSR tensor.
#
# lab: device = gpu
# lab: needs = torch
import torch


def prepare(out, values, indices, starts, x, rows, columns, vectors):
    matrix = torch.sparse_csr_tensor(*map(torch.from_dlpack, (starts, indices, values)), (rows, columns))
    x = torch.from_dlpack(x)
    return (lambda: torch.mv(matrix, x[:, 0])[:, None]) if vectors == 1 else (lambda: matrix @ x)
